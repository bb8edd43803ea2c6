"""Triton's interpreter, less work that changes no result and takes most of its time."""

from dataclasses import replace


def speed_up():
    from triton.language import core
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

    # It builds and checks the same few types, none of which ever changes, several times for each operation.
    build, built = core.block_type.__init__, {}

    def build_once(block, element_ty, shape):
        if (key := (element_ty.name, *shape)) not in built:
            build(block, element_ty, shape)
            built[key] = vars(block)
        block.__dict__ = built[key]

    core.block_type.__init__ = build_once

    # It compares shapes by copying them, even those of plain numbers.
    equal = core.tuple.__eq__

    def equal_in_place(own, other):
        plain = isinstance(other, list) and all(type(size) is int for size in other)
        return core.constexpr(own.values == other) if plain else equal(own, other)

    core.tuple.__eq__ = equal_in_place
