"""Triton's interpreter, less two kinds of work that change no result and take most of its time."""

from dataclasses import replace


def speed_up():
    from triton.runtime import interpreter

    # It works out whether each integer operation overflows, and then only asserts on that in debug mode.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=builder.options.debug)

    # It swaps `triton.language` for its own at each call of a function, where once a package and launch is enough.
    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_once(function):
        if (package := function.__module__.partition(".")[0]) not in patched:
            patched.add(package)
            return patch(function)

    def launch_afresh(*arguments, **constants):
        patched.clear()
        launch(*arguments, **constants)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, launch_afresh
