"""Kernels of one stage of an Ocp, whose variables are z = (u, x) and whose data come through an lw_ocp_stage_t."""

from collections.abc import Iterable

import casadi as ca

from loopwright.codegen.ir.kernel import Kernel, KernelCode, Labels
from loopwright.codegen.ir.networks import NetworkLibrary
from loopwright.control.ocp import Ocp
from loopwright.design.core import OperationCounts


class StageKernel(Kernel):
    """Declare the parameters in their order. `substitute` then maps the Ocp's expressions to this kernel's symbols."""

    def __init__(self, ocp: Ocp, networks: NetworkLibrary) -> None:
        super().__init__(networks)
        self.ocp = ocp
        self.z = ca.SX.zeros(ocp.u.numel() + ocp.x.numel())
        shared_count = ocp.settings.shared.numel()
        setting_names = [tunable.name for tunable in ocp.settings.tunables]
        groups: list[tuple[str, ca.SX, Labels]] = [
            ("reference", ocp.reference, ocp.reference_names),
            ("settings", ocp.settings.shared, setting_names[:shared_count]),
            ("staged", ocp.settings.staged, [name.removesuffix("[0]") for name in setting_names[shared_count:]]),
            ("constants", ocp.fixed, ()),
        ]
        self.data = ca.vertcat(
            *(
                self.create_symbols((f"stage->{name}[{index}]" for index in range(symbols.numel())), labels)
                for name, symbols, labels in groups
            )
        )

    def declare_variables(self) -> None:
        self.z = self.add_argument("z", self.z.numel(), [*self.ocp.input_names, *self.ocp.state_names])

    def declare_stage(self) -> None:
        self.declare_parameter("const lw_ocp_stage_t *stage")

    def substitute(self, expression: ca.SX, z: ca.SX | None = None) -> ca.SX:
        """Return `expression` at `z`, which defaults to the declared variables, or to zero if there are none."""
        point = self.z if z is None else z
        input_count = self.ocp.u.numel()
        return self.tape.apply_function(
            self.ocp.create_function(expression), point[input_count:], point[:input_count], self.data
        )


def get_operation_counts(declarations: Iterable[str]) -> dict[str, OperationCounts]:
    """Return the counts of each kernel among `declarations`, by its C name."""
    return {kernel.name: kernel.operation_counts for kernel in declarations if isinstance(kernel, KernelCode)}
