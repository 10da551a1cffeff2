//! One function: its signature, its variables, and the state of writing its body.

use wgpu::naga::proc::TypeResolution;
use wgpu::naga::valid::FunctionInfo;
use wgpu::naga::{AddressSpace, Expression, Function, GlobalVariable, Handle, LocalVariable, StorageAccess, TypeInner};

use super::{Result, Unit, identifier};

pub(super) struct Body<'a> {
    pub unit: &'a Unit<'a>,
    pub function: &'a Function,
    pub info: &'a FunctionInfo,
    /// Whether each expression has been given a name.
    pub named: Vec<bool>,
    /// For each loop around the statement being written, the label of its `continuing` block if it has one.
    pub loops: Vec<Option<usize>>,
    pub labels: usize,
    /// Whether a `goto` has been written. C++ lets one pass a declaration only if that has no initialiser.
    pub jumps: bool,
    code: String,
    depth: usize,
}

/// Whether a variable is a buffer, which is passed as an address and a size.
pub(super) fn is_buffer(variable: &GlobalVariable) -> bool {
    match variable.space {
        AddressSpace::Uniform => variable.binding.is_some_and(|place| place.binding != 0),
        space => matches!(space, AddressSpace::Storage { .. }),
    }
}

pub(super) fn is_read_only(variable: &GlobalVariable) -> bool {
    match variable.space {
        AddressSpace::Storage { access } => !access.contains(StorageAccess::STORE),
        space => space == AddressSpace::Uniform,
    }
}

impl Unit<'_> {
    pub fn function_name(&self, handle: Handle<Function>) -> String {
        identifier(&format!("fn{}", handle.index()), self.module.functions[handle].name.as_deref())
    }

    pub fn global_name(&self, handle: Handle<GlobalVariable>) -> String {
        identifier(&format!("g{}", handle.index()), self.module.global_variables[handle].name.as_deref())
    }

    /// The module's variables that a function uses, itself or through its calls.
    pub fn globals<'s>(
        &'s self,
        info: &'s FunctionInfo,
    ) -> impl Iterator<Item = (Handle<GlobalVariable>, &'s GlobalVariable)> {
        self.module.global_variables.iter().filter(|&(handle, _)| !info[handle].is_empty())
    }

    /// A call of the function `name`, which also hands it the variables that it uses.
    pub fn call(&self, name: &str, info: &FunctionInfo, mut arguments: Vec<String>) -> String {
        for (handle, variable) in self.globals(info) {
            arguments.push(self.global_name(handle));
            arguments.extend(is_buffer(variable).then(|| format!("bytes{}", handle.index())));
        }
        format!("{name}({})", arguments.join(", "))
    }

    /// The parameter or two through which a module's variable is passed. `qualifier` applies to a buffer's address.
    pub fn parameter(&self, handle: Handle<GlobalVariable>, qualifier: &str) -> Result<String> {
        let variable = &self.module.global_variables[handle];
        let constant = if is_read_only(variable) { "const " } else { "" };
        let (ty, name) = (self.type_name(variable.ty)?, self.global_name(handle));
        Ok(if is_buffer(variable) {
            format!("{constant}{ty}* {qualifier}{name}, u32 bytes{}", handle.index())
        } else {
            format!("{constant}{ty}& {name}")
        })
    }

    pub fn function(&self, name: &str, function: &Function, info: &FunctionInfo) -> Result<String> {
        let arguments = function.arguments.iter().enumerate();
        let parameters = arguments
            .map(|(index, argument)| Ok(format!("{} a{index}", self.type_name(argument.ty)?)))
            .chain(self.globals(info).map(|(handle, _)| self.parameter(handle, "")))
            .collect::<Result<Vec<_>>>()?;
        let result = function.result.as_ref().map_or(Ok("void".into()), |result| self.type_name(result.ty))?;
        let mut body = Body {
            unit: self,
            function,
            info,
            named: vec![false; function.expressions.len()],
            loops: vec![],
            labels: 0,
            jumps: false,
            code: String::new(),
            depth: 0,
        };
        body.nested(&format!("INLINE {result} {name}({})", parameters.join(", ")), |body| {
            for (handle, variable) in function.local_variables.iter() {
                let value = variable.init.map_or(Ok("{}".into()), |init| body.value(init))?;
                body.line(&format!("{} {} = {value};", self.type_name(variable.ty)?, body.local_name(handle)));
            }
            body.block(&function.body)
        })?;
        Ok(body.code)
    }
}

impl<'a> Body<'a> {
    pub fn local_name(&self, handle: Handle<LocalVariable>) -> String {
        identifier(&format!("v{}", handle.index()), self.function.local_variables[handle].name.as_deref())
    }

    pub fn resolution(&self, handle: Handle<Expression>) -> &'a TypeResolution {
        &self.info[handle].ty
    }

    pub fn ty(&self, handle: Handle<Expression>) -> &'a TypeInner {
        self.resolution(handle).inner_with(&self.unit.module.types)
    }

    pub fn line(&mut self, text: &str) {
        self.code.extend(std::iter::repeat_n("    ", self.depth).chain([text, "\n"]));
    }

    /// Writes `head`, and in braces what `inside` writes.
    pub fn nested(&mut self, head: &str, inside: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.line(format!("{head} {{").trim_start());
        self.depth += 1;
        inside(self)?;
        self.depth -= 1;
        self.line("}");
        Ok(())
    }

    /// Evaluates `text` here, as the value of an expression.
    pub fn define(&mut self, handle: Handle<Expression>, text: &str) -> Result<()> {
        let (ty, name) = (self.unit.resolved_name(self.resolution(handle))?, format!("e{}", handle.index()));
        self.line(&if self.jumps {
            format!("{ty} {name}; {name} = {text};")
        } else {
            format!("const {ty} {name} = {text};")
        });
        self.named[handle.index()] = true;
        Ok(())
    }
}
