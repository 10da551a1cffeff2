//! Types with WGSL's layout, and the values that build them: literals, constants and composites.

use std::fmt::Write;

use wgpu::naga::proc::TypeResolution;
use wgpu::naga::{
    ArraySize, Constant, CooperativeRole, CooperativeSize, Expression, Handle, Literal, Scalar, StructMember, Type,
    TypeInner, VectorSize,
};

use super::{Result, Unit, identifier, unknown, unsupported};

const OTHER_MATRICES: &str = "cooperative matrices other than 16x16 f16 factors and 16x16 f32 sums";

pub(super) fn scalar_name(scalar: Scalar) -> Result<&'static str> {
    match scalar {
        Scalar::BOOL => Ok("bool"),
        Scalar::I32 => Ok("i32"),
        Scalar::U32 => Ok("u32"),
        Scalar::F32 => Ok("f32"),
        Scalar::F16 => Ok("f16"),
        Scalar { kind, width } => unsupported(format!("the {}-bit scalar type of kind {kind:?}", 8 * width)),
    }
}

pub(super) fn literal(literal: Literal) -> Result<String> {
    Ok(match literal {
        Literal::Bool(x) => x.to_string(),
        Literal::U32(x) => format!("{x}u"),
        Literal::I32(x) if x < 0 => format!("i32({}u)", x as u32),
        Literal::I32(x) => x.to_string(),
        Literal::F32(x) if x.is_sign_negative() => format!("({x:e}f)"),
        Literal::F32(x) => format!("{x:e}f"),
        Literal::F16(x) => format!("f16{{{}}}", x.to_bits()),
        other => return scalar_name(other.scalar()).and_then(|_| unknown("literal", &other)),
    })
}

/// A `vec3` is 12 bytes, so that a struct can put a scalar after it. In an array or a matrix it is wrapped in padding.
fn is_padded(element: &TypeInner) -> bool {
    matches!(element, TypeInner::Vector { size: VectorSize::Tri, .. })
}

impl Unit<'_> {
    fn scalar_name(&self, scalar: Scalar) -> Result<&'static str> {
        if self.bfloat && scalar == Scalar::F16 { Ok("bf16") } else { scalar_name(scalar) }
    }

    pub fn literal(&self, value: Literal) -> Result<String> {
        match value {
            Literal::F16(x) if self.bfloat => Ok(format!("bf16{{{}}}", (x.to_f32().to_bits() + 0x8000) >> 16)),
            other => literal(other),
        }
    }

    /// `text` as a `scalar`. Arithmetic on `f16` is done in `f32` and rounded, which gives what exact arithmetic would.
    pub fn narrow(&self, scalar: Option<Scalar>, text: String) -> String {
        match scalar {
            Some(Scalar::F16) if self.bfloat => format!("narrow_bf16({text})"),
            Some(Scalar::F16) => format!("narrow({text})"),
            _ => text,
        }
    }

    pub fn inner(&self, ty: Handle<Type>) -> &TypeInner {
        &self.module.types[ty].inner
    }

    pub fn type_name(&self, ty: Handle<Type>) -> Result<String> {
        match self.inner(ty) {
            TypeInner::Struct { .. } => {
                Ok(identifier(&format!("S{}", ty.index()), self.module.types[ty].name.as_deref()))
            }
            other => self.inner_name(other),
        }
    }

    pub fn resolved_name(&self, ty: &TypeResolution) -> Result<String> {
        match ty {
            TypeResolution::Handle(ty) => self.type_name(*ty),
            TypeResolution::Value(inner) => self.inner_name(inner),
        }
    }

    fn inner_name(&self, inner: &TypeInner) -> Result<String> {
        use CooperativeSize::Sixteen;
        Ok(match *inner {
            TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar) => self.scalar_name(scalar)?.into(),
            TypeInner::Vector { size, scalar } => format!("vec<{}, {}>", self.scalar_name(scalar)?, size as u8),
            TypeInner::Matrix { columns, rows: size, scalar } => {
                let column = TypeResolution::Value(TypeInner::Vector { size, scalar });
                format!("array<{}, {}>", self.element_name(&column)?, columns as u8)
            }
            TypeInner::Array { base, size: ArraySize::Constant(len), .. } => {
                format!("array<{}, {len}>", self.element_name(&TypeResolution::Handle(base))?)
            }
            // It is only ever pointed to, and a pointer to it is one to its first element.
            TypeInner::Array { base, size: ArraySize::Dynamic, .. } => {
                self.element_name(&TypeResolution::Handle(base))?
            }
            TypeInner::Pointer { base, .. } if !self.inner(base).is_dynamically_sized(&self.module.types) => {
                self.type_name(base)? + "&"
            }
            TypeInner::CooperativeMatrix { columns, rows, scalar, role } => match (columns, rows, scalar, role) {
                (Sixteen, Sixteen, _, CooperativeRole::A | CooperativeRole::B) => {
                    format!("tensor::factor<{}>", self.factor_kind(scalar)?)
                }
                (Sixteen, Sixteen, Scalar::F32, CooperativeRole::C) => "tensor::sums".into(),
                _ => return unsupported(OTHER_MATRICES),
            },
            TypeInner::Image { .. } | TypeInner::Sampler { .. } => return unsupported("textures and samplers"),
            ref other => return unknown("type", other),
        })
    }

    /// What tensor cores take a matrix of `scalar` for.
    pub fn factor_kind(&self, scalar: Scalar) -> Result<&'static str> {
        match scalar {
            Scalar::F16 if self.bfloat => Ok("tensor::BF16"),
            Scalar::F16 => Ok("tensor::F16"),
            Scalar::F32 if self.trusted => Ok("tensor::TF32"),
            _ => unsupported(OTHER_MATRICES),
        }
    }

    fn element_name(&self, element: &TypeResolution) -> Result<String> {
        let name = self.resolved_name(element)?;
        Ok(if is_padded(element.inner_with(&self.module.types)) { format!("padded<{name}>") } else { name })
    }

    /// The element at `index` of `base`, a vector, a matrix or an array of the type `ty`.
    pub fn element(&self, base: &str, ty: &TypeInner, index: &str) -> String {
        let (field, padded) = match *ty {
            TypeInner::Array { base, size, .. } => {
                (if size == ArraySize::Dynamic { "" } else { ".c" }, is_padded(self.inner(base)))
            }
            TypeInner::Matrix { rows, .. } => (".c", rows == VectorSize::Tri),
            _ => (".c", false),
        };
        format!("{base}{field}[{index}]{}", if padded { ".v" } else { "" })
    }

    /// The members that have a size, each after the bytes of padding that C++ might not put before it.
    fn padded_members<'m>(&self, members: &'m [StructMember]) -> (Vec<(u32, &'m StructMember)>, u32) {
        let mut end = 0;
        let sized = members.iter().filter(|member| !self.inner(member.ty).is_dynamically_sized(&self.module.types));
        let padded = sized.map(|member| {
            let gap = member.offset - end;
            end = member.offset + self.layouts[member.ty].size;
            (gap, member)
        });
        (padded.collect(), end)
    }

    /// The module's structs, and those of its constants that are arrays.
    pub fn declarations(&self) -> Result<String> {
        let mut code = String::new();
        for (handle, ty) in self.module.types.iter() {
            let TypeInner::Struct { members, span } = &ty.inner else { continue };
            let _ = writeln!(code, "struct alignas({}) {} {{", self.layouts[handle].alignment, self.type_name(handle)?);
            let (members, end) = self.padded_members(members);
            for (index, (gap, member)) in members.into_iter().enumerate() {
                if gap > 0 {
                    let _ = writeln!(code, "    char gap{index}[{gap}];");
                }
                let _ = writeln!(code, "    {} m{index};", self.type_name(member.ty)?);
            }
            if *span > end {
                let _ = writeln!(code, "    char gap[{}];", span - end);
            }
            code += "};\n";
        }
        for (handle, constant) in self.module.constants.iter().filter(|(_, constant)| self.is_table(constant)) {
            let (ty, value) = (self.type_name(constant.ty)?, self.constant_expression(constant.init)?);
            let _ = writeln!(code, "__device__ constexpr {ty} {} = {value};", self.constant(handle)?);
        }
        Ok(code)
    }

    /// A table that was written out where it is indexed would be built on each thread's stack.
    fn is_table(&self, constant: &Constant) -> bool {
        matches!(self.inner(constant.ty), TypeInner::Array { .. })
    }

    pub fn constant(&self, handle: Handle<Constant>) -> Result<String> {
        let constant = &self.module.constants[handle];
        if self.is_table(constant) {
            return Ok(identifier(&format!("c{}", handle.index()), constant.name.as_deref()));
        }
        self.constant_expression(constant.init)
    }

    pub fn constant_expression(&self, handle: Handle<Expression>) -> Result<String> {
        let ty = &self.info[handle];
        match self.module.global_expressions[handle] {
            Expression::Literal(value) => self.literal(value),
            Expression::Constant(constant) => self.constant_expression(self.module.constants[constant].init),
            Expression::ZeroValue(_) => self.compose(ty, vec![]),
            Expression::Splat { size, value } => {
                self.compose(ty, vec![self.constant_expression(value)?; size as usize])
            }
            Expression::Compose { ref components, .. } => {
                let parts = components.iter().map(|&part| Ok((self.constant_expression(part)?, &self.info[part])));
                self.compose_flattened(ty, parts.collect::<Result<_>>()?)
            }
            ref other => unknown("constant expression", other),
        }
    }

    /// Like `compose`, where a vector may be made of shorter ones.
    pub fn compose_flattened(&self, ty: &TypeResolution, parts: Vec<(String, &TypeResolution)>) -> Result<String> {
        let types = &self.module.types;
        let flattened =
            parts.into_iter().flat_map(|(text, part)| match (ty.inner_with(types), part.inner_with(types)) {
                (TypeInner::Vector { .. }, &TypeInner::Vector { size, .. }) => {
                    (0..size as u8).map(|index| format!("{text}.c[{index}]")).collect()
                }
                _ => vec![text],
            });
        self.compose(ty, flattened.collect())
    }

    /// A value of the type `ty` from all of its parts, or zero from none.
    pub fn compose(&self, ty: &TypeResolution, mut parts: Vec<String>) -> Result<String> {
        let name = self.resolved_name(ty)?;
        Ok(match ty.inner_with(&self.module.types) {
            _ if parts.is_empty() => format!("{name}{{}}"),
            TypeInner::Scalar(_) => parts.remove(0),
            TypeInner::Struct { members, .. } => {
                let gaps = self.padded_members(members).0.into_iter().map(|(gap, _)| if gap > 0 { "{}, " } else { "" });
                let parts: Vec<_> = gaps.zip(parts).map(|(gap, part)| format!("{gap}{part}")).collect();
                format!("{name}{{{}}}", parts.join(", "))
            }
            _ => format!("{name}{{{{{}}}}}", parts.join(", ")),
        })
    }
}
