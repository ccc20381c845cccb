"""What a job needs to run a notebook, and what the user has to know about such a run."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from codemods.analysis.training_scripts import training_statements
from codemods.source import notebooks
from codemods.source.file import Source, SourceError
from codemods.source.magics import magics_in
from codemods.source.project import Project
from fixgraph.errors import FixgraphError
from fixgraph.project.files import read, shown
from verifier.plan import Job, Notebooks, NotebookSettings
from verifier.plural import counted
from verifier.trace import Run

RUNS_ANOTHER = re.compile(r"""%run\s+(?:-\w\s+)*["']?(.+?\.ipynb)""")
# They decide which code and files the notebook finds.
FOLLOWED = re.compile(r"%(cd|env|set_env|run|%writefile|%file|%unparsed)\b")
UPLOADED = re.compile(rb'"Saving [^"\n]+? to ((?:[^"\\]|\\u)+?)\\n"')  # Colab's output, as JSON has it
CELL_IN_TRACEBACK = re.compile(r'File ".*?([^/"]+)", cell (\d+), line (\d+)')
MISSING = re.compile(r"""(?m)^FileNotFoundError: [^'"\n]*(['"])(.+?)\1""")


def staged(notebook: Path) -> Notebooks:
    source = _read(notebook)
    uploads = dict.fromkeys(json.loads(b'"%s"' % name) for name in UPLOADED.findall(source.stored))
    return with_those_it_runs(source, NotebookSettings([*uploads]))


def with_those_it_runs(notebook: Source, settings: NotebookSettings) -> Notebooks:
    """The scripts of the notebook, and of those that it runs with `%run`."""
    sources = [notebook]
    for source in sources:
        named = filter(None, map(RUNS_ANOTHER.match, magics_in(source.tree)))
        paths = dict.fromkeys((notebook.path.parent / found[1]).resolve() for found in named)
        sources += [_read(path) for path in paths if all(path != known.path for known in sources)]
    return Notebooks({source.path: source.data for source in sources}, notebooks.cell_at, settings)


def _read(path: Path) -> Source:
    try:
        return read(path)
    except SourceError as error:
        raise FixgraphError(f"cannot run {shown(path)}{error.position}: {error}") from error


def require_its_data(job: Job, run: Run) -> None:
    """A notebook from Colab or Kaggle names paths of that machine."""
    places = CELL_IN_TRACEBACK.findall(run.output)
    if job.notebooks and run.crash and places and (missing := MISSING.search(run.output)):
        where = "{}:cell {}:{}".format(*places[-1])
        raise FixgraphError(f"{where} needs {missing[2]}, which was not found. Put the data there, or change the path")


def about_notebooks(job: Job, project: Project) -> Iterator[str]:
    if not job.notebooks:
        for name in [word for word in job.command if word.endswith(notebooks.SUFFIX)][:1]:
            yield f"fixgraph edits a notebook's cells only if it runs them itself: end the line with -- {name}"
        return
    for path in () if job.notebooks.settings.first_folder else job.notebooks.scripts:
        source = project.sources.get(path) or read(path)
        skipped = [line for line in magics_in(source.tree) if not FOLLOWED.match(line)]
        examples = ", ".join(f"`{line}`" for line in skipped[:3]) + ", and more" * (len(skipped) > 3)
        without = f", without {counted(len(skipped), 'shell line or magic', 'shell lines and magics')}: {examples}"
        yield f"{shown(path)} is run from its first cell, in order{without * bool(skipped)}"


def cells_still_to_train(job: Job, project: Project, run: Run) -> list[int]:
    """The training cells after the one in which the run was stopped. A notebook often holds several experiments."""
    source = project.sources.get(next(iter(job.notebooks.scripts))) if job.notebooks else None
    if not (source and run.lead.backwards and (run.lead.stopped or run.timed_out)):
        return []
    frames = (frame for frame in reversed(run.lead.backwards[-1].stack) if frame.path == source.path)
    last = next((frame.line for frame in frames), 0)
    cells = (source.cell_at(s.lineno) for s in training_statements(project, source) if s.lineno > last > 0)
    return list(dict.fromkeys(cell[0] for cell in cells if cell))
