"""Turns source into findings, and a located fault into candidate edits. Internal: not a public API.

Each line imports only from the lines under it:

    engine                               asks the rules
    suppression                          ignore comments and settings
    rules                                one file for each rule
    operators, scan, harness_targets     edits; what `check` shares; what a harness could train
    locate, vetoes                       a run's record in the source; objections from code that did not run
    analysis                             definitions and uses, callers, stores, resets
    flow                                 abstract interpretation of one function
    torch_usage, rewriting               backward calls, layers and optimizers; LibCST
    findings                             `Finding`, `Fix` and `Choice`
    source                               files, notebooks and name lookup
"""
