"""The errors that users see. Each message names the file or setting, the cause and, if it can, the remedy."""


class SegdaskError(Exception):
    """The job cannot be done."""


class UsageError(SegdaskError, ValueError):
    """A setting or an argument is wrong."""


class LabelError(SegdaskError):
    """A mask or a list of classes is wrong. Learning around it would give a wrong model, so it stops the job."""


class ImageError(SegdaskError):
    """One image cannot be processed. In a collection it is listed as failed, and the others are done."""


class DamageError(SegdaskError):
    """Stored bytes are missing, or are not those that were written."""
