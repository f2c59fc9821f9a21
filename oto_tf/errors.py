"""The exceptions that this package raises for a user's mistake or a bad file."""


class OtoError(Exception):
    """Base of every error that a user can mend. Its message is one line that names the cause."""


class ArgumentError(OtoError, ValueError):
    """An argument has a value that cannot be used."""


class DecodedValueError(ArgumentError):
    """Pixels have values that their codec's decoder cannot have given."""


class ContradictedCodecError(DecodedValueError):
    """Pixels show that they were not decoded from the codec that the user named."""
