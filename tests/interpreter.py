"""Triton's interpreter, less work that changes no result and takes most of its time."""

from dataclasses import replace
from types import SimpleNamespace


def speed_up():
    from triton.language import core, semantic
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

    # It builds a table of all types to look one up, and wraps each tensor's shape anew.
    numpy_type, numpy_types = interpreter._get_np_dtype, {}
    make, made = core.tensor.__init__, {}

    def look_up_once(kind):
        if kind.name not in numpy_types:
            numpy_types[kind.name] = numpy_type(kind)
        return numpy_types[kind.name]

    def make_from_the_first(tensor, handle, type):
        if type.name not in made:
            make(tensor, None, type)
            made[type.name] = vars(tensor)
        tensor.__dict__ = {**made[type.name], "handle": handle}

    interpreter._get_np_dtype, core.tensor.__init__ = look_up_once, make_from_the_first

    # It checks two operands and finds their common type and shape, which depend on their types and constants alone.
    def convert(rules, operand, kind, block):
        if not isinstance(operand, core.tensor):
            operand = rules.scalar_constant(operand, kind.scalar)
        elif operand.dtype.name != kind.scalar.name:
            operand = rules.cast(operand, kind.scalar)
        if operand.type.name == kind.name:
            return operand
        if operand.type.is_block():
            return core.tensor(builder.create_broadcast(operand.handle, block.shape), kind)
        return core.tensor(builder.create_splat(block, operand.handle), kind)

    def once_for_each_pair(match):
        matched = {}

        def match_once(rules, lhs, rhs, *flags, **options):
            left = lhs.type.name if isinstance(lhs, core.tensor) else repr(lhs)
            right = rhs.type.name if isinstance(rhs, core.tensor) else repr(rhs)
            if plan := matched.get(key := (left, right, *flags, *options.items())):
                return convert(rules, lhs, plan[0], plan[2]), convert(rules, rhs, plan[1], plan[2])
            lhs, rhs = match(rules, lhs, rhs, *flags, **options)
            matched[key] = lhs.type, rhs.type, SimpleNamespace(shape=tuple(map(int, lhs.shape)))
            return lhs, rhs

        return match_once

    for name in ("binary_op_type_checking_impl", "broadcast_impl_value"):
        setattr(semantic.TritonSemantic, name, once_for_each_pair(getattr(semantic.TritonSemantic, name)))
