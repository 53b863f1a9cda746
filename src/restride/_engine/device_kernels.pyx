# cython: binding=False, auto_pickle=False
"""The plans that launch a GPU kernel, whose arguments they write anew for each copy."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.string cimport memset

from restride._cuda.launch cimport linear_launch
from restride._engine.call cimport Options
from restride._engine.conversion cimport rule_to_python
from restride._engine.device_arguments cimport (
    FactorArgument, find_units, kFewLoops, kGeneralLoops, kManyLoops, kPieceBytes, kSectorBytes,
    put_general,
)
from restride._engine.device_boxes cimport put_boxes
from restride._engine.device_tiles cimport Tile, choose_tile, put_tiles
from restride._engine.plans cimport one_step
from restride._engine.simplify cimport converts

# In the order of restride._plan.device.general_plans.
cdef enum:
    NARROW, WIDE, TILES


cdef int launch(Function function, const Copy* copy, Arguments* given, Options options) except -1:
    cdef void* arguments[5]
    arguments[:] = [
        <void*>&copy.dst, <void*>&copy.src, <void*>given.layout, <void*>&given.factors[0],
        <void*>&given.factors[1],
    ]
    return options.queue.start(function, linear_launch(given.blocks, given.threads), arguments)


# The parameters of a launch, for a step. Each may be longer than the kernel's.
cdef tuple as_bytes(const Copy* copy, const Arguments* given):
    return (
        PyBytes_FromStringAndSize(<const char*>&copy.dst, 8),
        PyBytes_FromStringAndSize(<const char*>&copy.src, 8),
        PyBytes_FromStringAndSize(given.layout, sizeof(given.layout)),
        PyBytes_FromStringAndSize(<const char*>&given.factors[0], sizeof(FactorArgument)),
        PyBytes_FromStringAndSize(<const char*>&given.factors[1], sizeof(FactorArgument)),
    )


@cython.final
cdef class General(Plan):
    cdef list kinds(self, int64_t src_bytes, int64_t dst_bytes):
        from restride._plan.device import Items, general_plans

        return general_plans(Items(src_bytes, dst_bytes, self.rule))

    cpdef load(self):
        if not self.functions:
            from restride._cuda import kernels
            self.functions[:] = [kernels.load(each, self.device) for each in self.kinds(0, 0)]

    cdef int pack(self, const Copy* copy, const Units* units, Arguments* out) except -1:
        cdef Tile tile
        if units.is_wide or units.rank > kGeneralLoops:
            put_general(copy, units, True, out)
            return WIDE
        if (
            units.count * units.src_bytes >= self.tile_copy_bytes
            and units.access_bytes == units.src_bytes and units.dst_is_aligned
            and units.rank > 0
            and units.src_bytes < kPieceBytes
            and choose_tile(units, &tile) >= self.least_tile_units
            and (tile.is_turned or units.src_bytes <= self.widest_unturned_unit)
        ):
            put_tiles(copy, units, &tile, out)
            return TILES
        put_general(copy, units, False, out)
        return NARROW

    cdef int run(self, const Copy* copy, Options options) except -1:
        cdef Units units
        cdef Arguments arguments
        find_units(copy, self.narrow_index, &units)
        cdef int kind = self.pack(copy, &units, &arguments)
        self.load()
        return launch(<Function>self.functions[kind], copy, &arguments, options)

    cdef list steps(self, const Copy* copy, Options options):
        cdef Units units
        cdef Arguments arguments
        memset(&arguments, 0, sizeof(arguments))
        find_units(copy, self.narrow_index, &units)
        cdef int kind = self.pack(copy, &units, &arguments)
        details = self.kinds(units.src_bytes, units.dst_bytes)[kind]._replace(
            threads=arguments.threads, blocks=arguments.blocks, arguments=as_bytes(copy, &arguments)
        )
        return one_step("general", &copy.shape, details)


cdef General plan_general(const Shape* shape, tuning):
    cdef General plan = General()
    plan.device, plan.functions = shape.device, []
    plan.rule = tuple(map(int, rule_to_python(shape.rule))) if converts(shape) else ()
    plan.narrow_index, plan.tile_copy_bytes = tuning.narrow_index, tuning.tile_copy_bytes
    plan.least_tile_units = tuning.least_tile_units
    plan.widest_unturned_unit = tuning.widest_unturned_unit
    return plan


@cython.final
cdef class Boxes(Plan):
    cdef int run(self, const Copy* copy, Options options) except -1:
        cdef Units units
        cdef Arguments arguments
        find_units(copy, self.narrow_index, &units)
        put_boxes(&self.box, copy, &units, &arguments)
        return launch(self.function, copy, &arguments, options)

    cdef list steps(self, const Copy* copy, Options options):
        cdef Units units
        cdef Arguments arguments
        memset(&arguments, 0, sizeof(arguments))
        find_units(copy, self.narrow_index, &units)
        put_boxes(&self.box, copy, &units, &arguments)
        details = self.details._replace(
            blocks=arguments.blocks, arguments=as_bytes(copy, &arguments)
        )
        return one_step("box", &copy.shape, details)


cdef Boxes plan_boxes(described, tuning):
    from restride._plan.device import plan_device

    if (details := plan_device(described, tuning)) is None:
        return None
    cdef Boxes plan = Boxes()
    cdef Box* box = &plan.box
    box.row_offset, box.threads = details.form.row_offset, details.threads
    box.row_alignment = kPieceBytes if details.form.rows_aligned else 1
    box.run_alignment = details.run_alignment
    loops = 0
    for a, (cut, axis) in enumerate(zip(details.cuts, described.axes)):
        box.cuts[a], box.order[a] = cut._asdict(), details.order[a]
        loops += cut.step < axis.extent
    box.capacity = kFewLoops if loops <= kFewLoops else kManyLoops
    plan.details, plan.narrow_index = details._replace(capacity=box.capacity), tuning.narrow_index
    return plan


cdef object describe_units(
    const Copy* copy, const Units* units, tuple rule, uint64_t changing_axes
):
    from restride._plan import axes, device_box

    return device_box.Units(
        device_box.Items(units.src_bytes, units.dst_bytes, rule),
        tuple([
            axes.Axis(units.axes[a].extent, units.axes[a].src_stride, units.axes[a].dst_stride)
            for a in range(units.rank)
        ]),
        units.access_bytes, (copy.dst % kSectorBytes, copy.src % kPieceBytes),
        64 if units.is_wide else 32, (units.factor_axes[0], units.factor_axes[1]), changing_axes,
    )
