"""The error that the command line reports in one line, with exit status 2."""


class UserError(ValueError):
    """A mistake in a user's options or files. Its message is one line that names the cause and the cure."""
