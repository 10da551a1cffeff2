//! Expressions: accesses, operators and conversions.

use wgpu::naga::proc::TypeResolution;
use wgpu::naga::{
    AddressSpace, ArraySize, BinaryOperator, Expression, Handle, RelationalFunction, Scalar, ScalarKind, TypeInner,
    UnaryOperator,
};

use super::function::{Body, is_buffer, is_read_only};
use super::types::scalar_name;
use super::{Result, texts, unknown, unsupported};

pub(super) type Expr = Handle<Expression>;

fn widen(scalar: Option<Scalar>, text: String) -> String {
    if scalar == Some(Scalar::F16) { format!("widen({text})") } else { text }
}

impl Body<'_> {
    /// The text of a value, or of the place that a pointer points to.
    pub fn value(&self, handle: Expr) -> Result<String> {
        if self.named[handle.index()] {
            return Ok(format!("e{}", handle.index()));
        }
        let (unit, ty) = (self.unit, self.resolution(handle));
        match self.function.expressions[handle] {
            Expression::Literal(value) => unit.literal(value),
            Expression::Constant(constant) => unit.constant(constant),
            Expression::ZeroValue(_) => unit.compose(ty, vec![]),
            Expression::Compose { ref components, .. } => {
                let parts = components.iter().map(|&part| Ok((self.value(part)?, self.resolution(part))));
                unit.compose_flattened(ty, parts.collect::<Result<_>>()?)
            }
            Expression::Splat { size, value } => unit.compose(ty, vec![self.value(value)?; size as usize]),
            Expression::Swizzle { size, vector, pattern } => {
                unit.compose(ty, texts(size as u32, |i| self.component(vector, pattern[i as usize] as u32))?)
            }
            Expression::FunctionArgument(index) => Ok(format!("a{index}")),
            Expression::LocalVariable(variable) => Ok(self.local_name(variable)),
            Expression::GlobalVariable(handle) => {
                let (variable, name) = (&unit.module.global_variables[handle], unit.global_name(handle));
                let indexed = matches!(unit.inner(variable.ty), TypeInner::Array { size: ArraySize::Dynamic, .. });
                Ok(if is_buffer(variable) && !indexed { format!("(*{name})") } else { name })
            }
            Expression::Access { base, index } if matches!(self.ty(base), TypeInner::Vector { .. }) => {
                Ok(format!("pick({}, {})", self.value(base)?, self.value(index)?))
            }
            Expression::Access { base, index } => self.index(base, &self.value(index)?),
            Expression::AccessIndex { base, index } => self.member(base, index),
            Expression::Load { pointer } => match self.register_component(pointer)? {
                Some(place) => Ok(format!("pick({place})")),
                None if self.is_atomic(pointer) => Ok(format!("atomic_load({})", self.value(pointer)?)),
                None => self.value(pointer),
            },
            Expression::ArrayLength(array) => self.length(array),
            Expression::Unary { op, expr } => self.each(handle, |i| {
                let x = self.operand(expr, i)?;
                Ok(match op {
                    UnaryOperator::Negate if self.kind(expr) == Some(ScalarKind::Sint) => format!("i32(0u - u32({x}))"),
                    UnaryOperator::Negate => format!("-{x}"),
                    UnaryOperator::LogicalNot => format!("!{x}"),
                    UnaryOperator::BitwiseNot => format!("~{x}"),
                })
            }),
            Expression::Binary { op, left, right } => match self.ty(handle) {
                TypeInner::CooperativeMatrix { .. } => self.cooperative_arithmetic(handle, op, [left, right]),
                _ if [left, right].iter().any(|&side| matches!(self.ty(side), TypeInner::Matrix { .. })) => {
                    self.matrix_arithmetic(handle, op, [left, right])
                }
                _ => self.each(handle, |i| {
                    Ok(binary(op, self.kind(left), &self.operand(left, i)?, &self.operand(right, i)?))
                }),
            },
            Expression::Select { condition, accept, reject } => {
                let choose = |i| {
                    let [c, a, r] = [condition, accept, reject].map(|part| self.component(part, i));
                    Ok(format!("{} ? {} : {}", c?, a?, r?))
                };
                unit.compose(ty, texts(self.width(handle), choose)?)
            }
            Expression::Relational { fun: fun @ (RelationalFunction::All | RelationalFunction::Any), argument } => {
                let parts = texts(self.width(argument), |i| self.component(argument, i))?;
                Ok(parts.join(if fun == RelationalFunction::All { " && " } else { " || " }))
            }
            Expression::As { expr, kind, convert } => self.each(handle, |i| self.convert(expr, i, kind, convert)),
            Expression::Math { fun, arg, arg1, arg2, arg3 } => {
                self.math(handle, fun, &[Some(arg), arg1, arg2, arg3].into_iter().flatten().collect::<Vec<_>>())
            }
            Expression::CooperativeLoad { ref data, .. } => self.cooperative_load(handle, data),
            Expression::CooperativeMultiplyAdd { a, b, c } => {
                Ok(format!("tensor::multiply_add({}, {}, {})", self.value(a)?, self.value(b)?, self.value(c)?))
            }
            ref other => unknown("expression", other),
        }
    }

    pub fn kind(&self, handle: Expr) -> Option<ScalarKind> {
        self.ty(handle).scalar_kind()
    }

    /// The components of a vector, or 1.
    pub fn width(&self, handle: Expr) -> u32 {
        if let TypeInner::Vector { size, .. } = *self.ty(handle) { size as u32 } else { 1 }
    }

    /// One component of a vector, or a scalar itself.
    pub fn component(&self, handle: Expr, index: u32) -> Result<String> {
        let text = self.value(handle)?;
        Ok(if self.width(handle) > 1 { format!("{text}.c[{index}]") } else { text })
    }

    /// A component, in a type that C++ can compute with.
    pub fn operand(&self, handle: Expr, index: u32) -> Result<String> {
        Ok(widen(self.ty(handle).scalar(), self.component(handle, index)?))
    }

    /// An element of a matrix, in a type that C++ can compute with.
    pub fn entry(&self, matrix: Expr, column: u32, row: u32) -> Result<String> {
        Ok(widen(self.ty(matrix).scalar(), format!("{}.c[{row}]", self.member(matrix, column)?)))
    }

    /// The scalar or vector `result`, from what `component` computes for each index.
    pub fn each(&self, result: Expr, mut component: impl FnMut(u32) -> Result<String>) -> Result<String> {
        let scalar = self.ty(result).scalar();
        let parts = texts(self.width(result), |index| Ok(self.unit.narrow(scalar, component(index)?)))?;
        self.unit.compose(self.resolution(result), parts)
    }

    /// The type of a value, or of what a pointer points to.
    pub fn target(&self, handle: Expr) -> TypeInner {
        let pointee = self.ty(handle).pointer_base_type();
        pointee.as_ref().map_or(self.ty(handle), |ty| ty.inner_with(&self.unit.module.types)).clone()
    }

    pub fn is_atomic(&self, pointer: Expr) -> bool {
        self.ty(pointer).is_atomic_pointer(&self.unit.module.types)
    }

    /// The vector and the index, if `pointer` is to a component of a thread's own vector that is chosen at run time.
    /// Taking its address would move the vector from registers to the stack.
    pub fn register_component(&self, pointer: Expr) -> Result<Option<String>> {
        let own = matches!(self.ty(pointer).pointer_space(), Some(AddressSpace::Function | AddressSpace::Private));
        match self.function.expressions[pointer] {
            Expression::Access { base, index } if own && matches!(self.target(base), TypeInner::Vector { .. }) => {
                Ok(Some(format!("{}, {}", self.value(base)?, self.value(index)?)))
            }
            _ => Ok(None),
        }
    }

    fn index(&self, base: Expr, index: &str) -> Result<String> {
        Ok(self.unit.element(&self.value(base)?, &self.target(base), &format!("at({index}, {})", self.length(base)?)))
    }

    fn member(&self, base: Expr, index: u32) -> Result<String> {
        let (unit, text) = (self.unit, self.value(base)?);
        match self.target(base) {
            TypeInner::Struct { members, .. } => {
                let member = &members[index as usize];
                if !unit.inner(member.ty).is_dynamically_sized(&unit.module.types) {
                    return Ok(format!("{text}.m{index}"));
                }
                let buffer = self.function.originating_global(base).map(|buffer| &unit.module.global_variables[buffer]);
                let constant = if buffer.is_some_and(is_read_only) { "const " } else { "" };
                Ok(format!(
                    "(({constant}{}*)(({constant}char*)&{text} + {}))",
                    unit.type_name(member.ty)?,
                    member.offset
                ))
            }
            TypeInner::Array { size: ArraySize::Dynamic, .. } => self.index(base, &format!("{index}u")),
            ty => Ok(unit.element(&text, &ty, &index.to_string())),
        }
    }

    /// The elements of a vector, a matrix or an array. An array without a size ends where its buffer does.
    pub fn length(&self, handle: Expr) -> Result<String> {
        let target = self.target(handle);
        if let Some(count) = target.components() {
            return Ok(format!("{count}u"));
        }
        let (TypeInner::Array { stride, .. }, Some(buffer)) = (target, self.function.originating_global(handle)) else {
            return unsupported("a pointer to an array without a size as an argument");
        };
        let offset = match self.unit.inner(self.unit.module.global_variables[buffer].ty) {
            TypeInner::Struct { members, .. } => members.last().map_or(0, |member| member.offset),
            _ => 0,
        };
        Ok(format!("((bytes{} - {offset}u) / {stride}u)", buffer.index()))
    }

    fn convert(&self, from: Expr, index: u32, kind: ScalarKind, width: Option<u8>) -> Result<String> {
        use ScalarKind::{Float, Sint, Uint};
        let x = self.operand(from, index)?;
        let Some(width) = width else {
            return Ok(match (self.ty(from).scalar(), kind) {
                (Some(Scalar::F32), Uint) => format!("__float_as_uint({x})"),
                (Some(Scalar::F32), Sint) => format!("i32(__float_as_uint({x}))"),
                (Some(Scalar::I32 | Scalar::U32), Float) => format!("__uint_as_float(u32({x}))"),
                (Some(Scalar::F32 | Scalar::F16), Float) => x,
                (_, kind) => format!("{}({x})", scalar_name(Scalar { kind, width: 4 })?),
            });
        };
        Ok(match (self.kind(from), kind) {
            (Some(Float), Sint | Uint) => format!("saturate_{}({x})", scalar_name(Scalar { kind, width })?),
            (_, Float) => format!("f32({x})"),
            _ => format!("{}({x})", scalar_name(Scalar { kind, width })?),
        })
    }

    /// The matrix `result`, from what `entry` computes for each column and row.
    pub fn each_entry(&self, result: Expr, entry: impl Fn(u32, u32) -> Result<String>) -> Result<String> {
        let TypeInner::Matrix { columns, rows, scalar } = *self.ty(result) else {
            return unknown("matrix type", self.ty(result));
        };
        let ty = TypeResolution::Value(TypeInner::Vector { size: rows, scalar });
        let column =
            |c| self.unit.compose(&ty, texts(rows as u32, |r| Ok(self.unit.narrow(Some(scalar), entry(c, r)?)))?);
        self.unit.compose(self.resolution(result), texts(columns as u32, column)?)
    }

    fn matrix_arithmetic(&self, result: Expr, op: BinaryOperator, [a, b]: [Expr; 2]) -> Result<String> {
        let sum = |count, term: &dyn Fn(u32) -> [Result<String>; 2]| {
            let product = |k| {
                let [x, y] = term(k);
                Ok(format!("{} * {}", x?, y?))
            };
            Ok(texts(count, product)?.join(" + "))
        };
        match (self.ty(a), self.ty(b)) {
            (&TypeInner::Matrix { columns, .. }, TypeInner::Matrix { .. }) if op == BinaryOperator::Multiply => {
                self.each_entry(result, |c, r| sum(columns as u32, &|k| [self.entry(a, k, r), self.entry(b, c, k)]))
            }
            (_, TypeInner::Vector { .. }) => {
                self.each(result, |r| sum(self.width(b), &|k| [self.entry(a, k, r), self.operand(b, k)]))
            }
            (TypeInner::Vector { .. }, _) => {
                self.each(result, |c| sum(self.width(a), &|k| [self.operand(a, k), self.entry(b, c, k)]))
            }
            _ => self.each_entry(result, |c, r| {
                let side = |x| match self.ty(x) {
                    TypeInner::Scalar(_) => self.operand(x, 0),
                    _ => self.entry(x, c, r),
                };
                Ok(binary(op, Some(ScalarKind::Float), &side(a)?, &side(b)?))
            }),
        }
    }
}

/// An operator on scalars of one `kind`.
pub(super) fn binary(op: BinaryOperator, kind: Option<ScalarKind>, a: &str, b: &str) -> String {
    use BinaryOperator::*;
    let sign = match op {
        Add => "+",
        Subtract => "-",
        Multiply => "*",
        Divide => "/",
        Modulo => "%",
        Equal => "==",
        NotEqual => "!=",
        Less => "<",
        LessEqual => "<=",
        Greater => ">",
        GreaterEqual => ">=",
        And => "&",
        ExclusiveOr => "^",
        InclusiveOr => "|",
        LogicalAnd => "&&",
        LogicalOr => "||",
        ShiftLeft => "<<",
        ShiftRight => ">>",
    };
    match (op, kind) {
        (Modulo, Some(ScalarKind::Float)) => format!("fmodf({a}, {b})"),
        (Divide | Modulo, Some(ScalarKind::Sint | ScalarKind::Uint)) => format!("{a} {sign} divisor({a}, {b})"),
        // Signed overflow is undefined in C++, and so is a shift by 32 or more.
        (Add | Subtract | Multiply, Some(ScalarKind::Sint)) => format!("i32(u32({a}) {sign} u32({b}))"),
        (ShiftLeft, Some(ScalarKind::Sint)) => format!("i32(u32({a}) << ({b} & 31u))"),
        (ShiftLeft | ShiftRight, _) => format!("{a} {sign} ({b} & 31u)"),
        (And | ExclusiveOr | InclusiveOr, Some(ScalarKind::Bool)) => format!("bool({a} {sign} {b})"),
        _ => format!("{a} {sign} {b}"),
    }
}
