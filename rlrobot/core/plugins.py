"""Imports the modules that register a user's environments and agents."""

from importlib import import_module

from rlrobot.core.errors import UsageError, describe_error


def import_module_prefix(name: str) -> str:
    """Import the module of a "module:name" string, if it has one, and return the bare name."""
    module, _, bare_name = name.rpartition(":")
    if module:
        try:
            import_module(module)
        except Exception as error:
            cause = describe_error(error)
            raise UsageError(f"Cannot import {module!r} for {name!r}: {cause}.") from error
    return bare_name
