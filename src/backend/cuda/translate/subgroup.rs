//! What a warp does together: subgroup operations (`subgroups.cuh`) and cooperative matrices (`matrices.cuh`).

use wgpu::naga::{
    AddressSpace, BinaryOperator, CollectiveOperation, CooperativeData, CooperativeRole, Direction, Expression,
    GatherMode, ScalarKind, SubgroupOperation, TypeInner,
};

use super::expression::{Expr, binary};
use super::function::Body;
use super::{Result, texts, unsupported};

impl Body<'_> {
    /// The lanes that take part in an operation. Naming one that never comes would hang the warp.
    pub fn lanes(&self) -> &'static str {
        if self.unit.trusted { "0xffffffffu" } else { "__activemask()" }
    }

    /// Defines `result` by what `component` gives for the lanes, which are found once for all components.
    fn together(&mut self, result: Expr, component: impl Fn(&Self, &str, u32) -> Result<String>) -> Result<()> {
        let lanes = format!("lanes{}", result.index());
        self.line(&format!("u32 {lanes}; {lanes} = {};", self.lanes()));
        self.define(result, &self.each(result, |index| component(self, &lanes, index))?)
    }

    pub fn ballot(&mut self, result: Expr, predicate: Option<Expr>) -> Result<()> {
        let predicate = predicate.map_or(Ok("true".into()), |predicate| self.value(predicate))?;
        self.together(result, |_, lanes, index| {
            Ok(if index == 0 { format!("__ballot_sync({lanes}, {predicate})") } else { "0u".into() })
        })
    }

    pub fn gather(&mut self, result: Expr, mode: GatherMode, x: Expr) -> Result<()> {
        self.together(result, |body, lanes, index| {
            let (function, lane) = match mode {
                GatherMode::BroadcastFirst => ("__shfl_sync", format!("subgroup::first({lanes})")),
                GatherMode::Broadcast(lane) | GatherMode::Shuffle(lane) => ("__shfl_sync", body.value(lane)?),
                GatherMode::ShuffleDown(delta) => ("__shfl_down_sync", body.value(delta)?),
                GatherMode::ShuffleUp(delta) => ("__shfl_up_sync", body.value(delta)?),
                GatherMode::ShuffleXor(mask) => ("__shfl_xor_sync", body.value(mask)?),
                GatherMode::QuadBroadcast(lane) => ("__shfl_sync", format!("{}, 4", body.value(lane)?)),
                GatherMode::QuadSwap(Direction::X) => ("__shfl_xor_sync", "1".into()),
                GatherMode::QuadSwap(Direction::Y) => ("__shfl_xor_sync", "2".into()),
                GatherMode::QuadSwap(Direction::Diagonal) => ("__shfl_xor_sync", "3".into()),
            };
            let x_text = body.operand(x, index)?;
            Ok(match body.kind(x) {
                Some(ScalarKind::Bool) => format!("{function}({lanes}, u32({x_text}), {lane}) != 0u"),
                _ => format!("{function}({lanes}, {x_text}, {lane})"),
            })
        })
    }

    pub fn collective(&mut self, result: Expr, op: SubgroupOperation, how: CollectiveOperation, x: Expr) -> Result<()> {
        let function = match how {
            CollectiveOperation::Reduce => "reduce",
            CollectiveOperation::InclusiveScan => "inclusive",
            CollectiveOperation::ExclusiveScan => "exclusive",
        };
        self.together(result, |body, lanes, index| {
            let x = body.operand(x, index)?;
            Ok(match op {
                SubgroupOperation::All => format!("__ballot_sync({lanes}, !{x}) == 0u"),
                SubgroupOperation::Any => format!("__ballot_sync({lanes}, {x}) != 0u"),
                _ => format!("subgroup::{function}<subgroup::{op:?}>({lanes}, {x})"),
            })
        })
    }

    pub fn cooperative_load(&self, result: Expr, data: &CooperativeData) -> Result<String> {
        let function = match *self.ty(result) {
            TypeInner::CooperativeMatrix { role: role @ (CooperativeRole::A | CooperativeRole::B), scalar, .. } => {
                format!("load_factor<{}, {}, ", self.unit.factor_kind(scalar)?, role == CooperativeRole::A)
            }
            _ => "load_sums<".into(),
        };
        Ok(format!("tensor::{function}{})", self.matrix_place(data)?))
    }

    pub fn cooperative_store(&self, matrix: Expr, data: &CooperativeData) -> Result<String> {
        self.only_sums(matrix, "storing")?;
        Ok(format!("tensor::store_sums<{}, {});", self.matrix_place(data)?, self.value(matrix)?))
    }

    /// Which lane holds which sum is not told, but it is the same in every matrix of sums.
    pub fn cooperative_arithmetic(&self, result: Expr, op: BinaryOperator, sides: [Expr; 2]) -> Result<String> {
        self.only_sums(result, "arithmetic on")?;
        let part = |index| {
            let [a, b] = sides.map(|side| match self.ty(side) {
                TypeInner::Scalar(_) => self.value(side),
                _ => Ok(format!("{}.c[{index}]", self.value(side)?)),
            });
            Ok(binary(op, Some(ScalarKind::Float), &a?, &b?))
        };
        self.unit.compose(self.resolution(result), texts(8, part)?)
    }

    fn only_sums(&self, matrix: Expr, action: &str) -> Result<()> {
        match self.ty(matrix) {
            TypeInner::CooperativeMatrix { role: CooperativeRole::C, .. } => Ok(()),
            _ => unsupported(format!("{action} a cooperative matrix of role A or B")),
        }
    }

    /// The last template arguments, and the first arguments, of a load or a store: an address, the stride, and the room from
    /// there to the end of the array. The last two count scalars, where WGSL counts the array's elements.
    fn matrix_place(&self, &CooperativeData { pointer, stride, row_major }: &CooperativeData) -> Result<String> {
        let (array, index) = match self.function.expressions[pointer] {
            Expression::Access { base, index } => (base, self.value(index)?),
            Expression::AccessIndex { base, index } => (base, index.to_string()),
            _ => (pointer, String::new()),
        };
        let scalars = match (self.target(array), self.target(pointer)) {
            (TypeInner::Array { stride, .. }, element) if array != pointer => {
                element.scalar_width().map(|width| stride / u32::from(width))
            }
            _ => None,
        };
        let Some(scalars) = scalars else {
            return unsupported("a cooperative matrix that does not start at an element of an array");
        };
        let shared = match self.ty(pointer).pointer_space() {
            Some(AddressSpace::WorkGroup) => true,
            Some(AddressSpace::Storage { .. }) => false,
            _ => return unsupported("a cooperative matrix outside workgroup memory and storage buffers"),
        };
        let (place, stride, length) = (self.value(pointer)?, self.value(stride)?, self.length(array)?);
        let room = format!("({length} - at({index}, {length})) * {scalars}u");
        Ok(format!("{shared}, {row_major}>(&{place}, u32({stride}) * {scalars}u, {room}"))
    }
}
