"""The errors that the verifier raises for the user."""


class CannotRun(Exception):
    """The verifier could not do its job. The message is for the user."""


class NotAllowed(Exception):
    """The runs can go on only if the user lets them do something for real."""

    def __init__(self, flag: str, reason: str, question: str, advice: str, output: str = "") -> None:
        super().__init__(f"{reason}. {advice}" + f" Its output ends:\n{output}" * bool(output))
        self.flag, self.reason, self.question = flag, reason, question
