//! The `__global__` function: it takes the bindings, owns the module's variables, and calls the entry point.

use std::fmt::Write;

use wgpu::naga::proc::TypeResolution;
use wgpu::naga::{AddressSpace, Barrier, Binding, Block, BuiltIn, Handle, Statement, Type, TypeInner};

use super::function::{is_buffer, is_read_only};
use super::{Result, Translation, Unit, WARP, unknown, unsupported};

impl Unit<'_> {
    pub fn kernel(&self, symbol: String) -> Result<Translation> {
        let (entry, info) = (&self.module.entry_points[0], self.info.get_entry_point(0));
        let block @ [x, y, z] = entry.workgroup_size;
        let threads = x.saturating_mul(y).saturating_mul(z);
        if threads > 1024 || z > 64 {
            return unsupported(format!("a workgroup of {block:?}: the most is 1024 in all, and 64 along z"));
        }
        let index = match block {
            [_, 1, 1] => "threadIdx.x".into(),
            _ => format!("threadIdx.x + {x}u * (threadIdx.y + {y}u * threadIdx.z)"),
        };
        let mut body = format!("    const u32 index = {index};\n    __builtin_assume(index < {threads}u);\n");
        // `__restrict__` would let the compiler keep, across a barrier, a value that another thread has since replaced.
        let mut functions = self.module.functions.iter().map(|(_, function)| function).chain([&entry.function]);
        let exchanges = functions.any(|function| orders_storage(&function.body));

        let (mut parameters, mut bindings, mut argument_bytes, mut zeroes) = (vec![], vec![], 0, false);
        for (handle, variable) in self.globals(info) {
            let (ty, name) = (self.type_name(variable.ty)?, self.global_name(handle));
            if !variable.memory_decorations.is_empty() {
                return unsupported("@coherent and @volatile buffers");
            }
            match (variable.space, variable.binding) {
                (_, Some(place)) if place.group != 0 => return unsupported("bind groups other than @group(0)"),
                (_, Some(place)) if is_buffer(variable) => {
                    let alone = is_read_only(variable) || !exchanges;
                    parameters.push(self.parameter(handle, if alone { "__restrict__ " } else { "" })?);
                    bindings.push(place.binding);
                }
                (AddressSpace::Uniform, _) => {
                    parameters.insert(0, format!("const __grid_constant__ {ty} {name}"));
                    argument_bytes = self.layouts[variable.ty].size as usize;
                }
                (AddressSpace::Private, _) => {
                    let value = variable.init.map_or(Ok("{}".into()), |init| self.constant_expression(init))?;
                    let _ = writeln!(body, "    {ty} {name} = {value};");
                }
                (AddressSpace::WorkGroup, _) => {
                    // Tensor cores need 32 bytes, and 16 let the compiler merge neighbouring loads.
                    let is_matrix = |ty: &Type| matches!(ty.inner, TypeInner::CooperativeMatrix { .. });
                    let least = if self.module.types.iter().any(|(_, ty)| is_matrix(ty)) { 32 } else { 16 };
                    let alignment = self.layouts[variable.ty].alignment.round_up(least);
                    let _ = writeln!(body, "    alignas({alignment}) __shared__ {ty} {name};");
                    if !self.trusted {
                        let _ = writeln!(body, "    clear({name}, index, {threads}u);");
                        zeroes = true;
                    }
                }
                (space, _) => return unknown("address space", &space),
            }
        }
        if zeroes {
            body += "    __syncthreads();\n";
        }
        let inputs = entry.function.arguments.iter().map(|input| self.input(input.ty, input.binding.as_ref(), block));
        let call = self.call("entry", info, inputs.collect::<Result<_>>()?);
        let code = format!(
            "extern \"C\" __global__ void __launch_bounds__({threads}) {symbol}({}) {{\n{body}    {call};\n}}\n",
            parameters.join(", ")
        );
        Ok(Translation { code, symbol, block, argument_bytes, bindings })
    }

    /// An argument of the entry point: a built-in value, or a struct of them.
    fn input(&self, ty: Handle<Type>, binding: Option<&Binding>, block: [u32; 3]) -> Result<String> {
        let axes = |each: &dyn Fn(char, u32) -> String| "xyz".chars().zip(block).map(|(a, n)| each(a, n)).collect();
        let parts = match (binding, self.inner(ty)) {
            (Some(Binding::BuiltIn(builtin)), _) => match builtin {
                BuiltIn::LocalInvocationIndex => vec!["index".into()],
                BuiltIn::LocalInvocationId => axes(&|a, _| format!("threadIdx.{a}")),
                BuiltIn::WorkGroupId => axes(&|a, _| format!("blockIdx.{a}")),
                BuiltIn::GlobalInvocationId => axes(&|a, n| format!("blockIdx.{a} * {n}u + threadIdx.{a}")),
                BuiltIn::NumWorkGroups => axes(&|a, _| format!("gridDim.{a}")),
                BuiltIn::SubgroupSize => vec![format!("{WARP}u")],
                BuiltIn::SubgroupId => vec![format!("index / {WARP}u")],
                BuiltIn::SubgroupInvocationId => vec![format!("index % {WARP}u")],
                BuiltIn::NumSubgroups => vec![format!("{}u", block.iter().product::<u32>().div_ceil(WARP))],
                other => return unknown("built-in value", other),
            },
            (None, TypeInner::Struct { members, .. }) => {
                let member = members.iter().map(|member| self.input(member.ty, member.binding.as_ref(), block));
                member.collect::<Result<_>>()?
            }
            _ => return unsupported("an input that is not a built-in value"),
        };
        self.compose(&TypeResolution::Handle(ty), parts)
    }
}

/// Whether invocations may hand each other data through a buffer.
fn orders_storage(block: &Block) -> bool {
    block.iter().any(|statement| match statement {
        Statement::ControlBarrier(barrier) | Statement::MemoryBarrier(barrier) => {
            barrier.intersects(Barrier::STORAGE | Barrier::SUB_GROUP)
        }
        Statement::Block(block) => orders_storage(block),
        Statement::If { accept: first, reject: second, .. }
        | Statement::Loop { body: first, continuing: second, .. } => orders_storage(first) || orders_storage(second),
        Statement::Switch { cases, .. } => cases.iter().any(|case| orders_storage(&case.body)),
        _ => false,
    })
}
