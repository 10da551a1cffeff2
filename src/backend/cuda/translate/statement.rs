//! Statements: control flow, stores, calls, barriers and atomics.

use wgpu::naga::{AtomicFunction, Barrier, Block, Expression, Literal, Statement, SwitchCase, SwitchValue};

use super::expression::Expr;
use super::function::Body;
use super::types::literal;
use super::{Result, unknown};

impl Body<'_> {
    pub fn block(&mut self, block: &Block) -> Result<()> {
        block.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        let text = match *statement {
            Statement::Emit(ref range) => return range.clone().try_for_each(|handle| self.emit(handle)),
            Statement::Block(ref block) => return self.nested("", |body| body.block(block)),
            Statement::If { condition, ref accept, ref reject } => {
                self.nested(&format!("if ({})", self.value(condition)?), |body| body.block(accept))?;
                return if reject.is_empty() { Ok(()) } else { self.nested("else", |body| body.block(reject)) };
            }
            Statement::Switch { selector, ref cases } => {
                let head = format!("switch ({})", self.value(selector)?);
                return self.nested(&head, |body| cases.iter().try_for_each(|case| body.case(case)));
            }
            Statement::Loop { ref body, ref continuing, break_if } => return self.repeat(body, continuing, break_if),
            Statement::Break => "break;".into(),
            Statement::Continue => match self.loops.last() {
                Some(Some(label)) => {
                    self.jumps = true;
                    format!("goto continuing{label};")
                }
                _ => "continue;".into(),
            },
            Statement::Return { value: None } => "return;".into(),
            Statement::Return { value: Some(value) } => format!("return {};", self.value(value)?),
            Statement::ControlBarrier(Barrier::SUB_GROUP) => format!("__syncwarp({});", self.lanes()),
            Statement::ControlBarrier(_) => "__syncthreads();".into(),
            Statement::MemoryBarrier(_) => "__threadfence_block();".into(),
            Statement::Store { pointer, value } => match (self.register_component(pointer)?, self.value(value)?) {
                (Some(place), value) => format!("put({place}, {value});"),
                (None, value) if self.is_atomic(pointer) => format!("atomic_store({}, {value});", self.value(pointer)?),
                (None, value) => format!("{} = {value};", self.value(pointer)?),
            },
            Statement::Atomic { pointer, fun, value, result } => return self.atomic(pointer, fun, value, result),
            Statement::WorkGroupUniformLoad { pointer, result } => {
                self.line("__syncthreads();");
                self.define(result, &self.value(pointer)?)?;
                "__syncthreads();".into()
            }
            Statement::Call { function, ref arguments, result } => {
                let arguments = arguments.iter().map(|&argument| self.value(argument)).collect::<Result<_>>()?;
                let call = self.unit.call(&self.unit.function_name(function), &self.unit.info[function], arguments);
                return self.evaluate(result, &call);
            }
            Statement::SubgroupBallot { result, predicate } => return self.ballot(result, predicate),
            Statement::SubgroupGather { mode, argument, result } => return self.gather(result, mode, argument),
            Statement::SubgroupCollectiveOperation { op, collective_op, argument, result } => {
                return self.collective(result, op, collective_op, argument);
            }
            Statement::CooperativeStore { target, ref data } => self.cooperative_store(target, data)?,
            ref other => return unknown("statement", other),
        };
        self.line(&text);
        Ok(())
    }

    /// A pointer is written out where it is used, from indices that already have names. So is a fixed part of a value.
    fn emit(&mut self, handle: Expr) -> Result<()> {
        let is_part = matches!(self.function.expressions[handle], Expression::AccessIndex { .. });
        if is_part || self.ty(handle).pointer_space().is_some() {
            return Ok(());
        }
        self.define(handle, &self.value(handle)?)
    }

    fn evaluate(&mut self, result: Option<Expr>, text: &str) -> Result<()> {
        match result {
            Some(result) => self.define(result, text)?,
            None => self.line(&format!("{text};")),
        }
        Ok(())
    }

    fn case(&mut self, case: &SwitchCase) -> Result<()> {
        let label = match case.value {
            SwitchValue::I32(value) => format!("case {}:", literal(Literal::I32(value))?),
            SwitchValue::U32(value) => format!("case {value}u:"),
            SwitchValue::Default => "default:".into(),
        };
        self.nested(&label, |body| {
            body.block(&case.body)?;
            if !case.fall_through {
                body.line("break;");
            }
            Ok(())
        })
    }

    /// The `continuing` block shares the braces of the loop's body, whose values it may use.
    fn repeat(&mut self, block: &Block, continuing: &Block, break_if: Option<Expr>) -> Result<()> {
        self.labels += 1;
        let label = (!continuing.is_empty() || break_if.is_some()).then_some(self.labels);
        self.nested("for (;;)", |body| {
            body.loops.push(label);
            body.block(block)?;
            body.loops.pop();
            if let Some(label) = label.filter(|_| body.jumps) {
                body.line(&format!("continuing{label}:;"));
            }
            body.block(continuing)?;
            if let Some(condition) = break_if {
                body.line(&format!("if ({}) break;", body.value(condition)?));
            }
            Ok(())
        })
    }

    fn atomic(&mut self, pointer: Expr, function: AtomicFunction, value: Expr, result: Option<Expr>) -> Result<()> {
        let (place, x) = (self.value(pointer)?, self.value(value)?);
        let name = match function {
            AtomicFunction::Add => "atomicAdd",
            AtomicFunction::Subtract => return self.evaluate(result, &format!("atomicAdd(&{place}, negated({x}))")),
            AtomicFunction::And => "atomicAnd",
            AtomicFunction::ExclusiveOr => "atomicXor",
            AtomicFunction::InclusiveOr => "atomicOr",
            AtomicFunction::Min => "atomicMin",
            AtomicFunction::Max => "atomicMax",
            AtomicFunction::Exchange { compare: None } => "atomicExch",
            AtomicFunction::Exchange { compare: Some(expected) } => {
                let operands = format!("{place}, {}, {x}", self.value(expected)?);
                let text = match result.map(|result| self.unit.resolved_name(self.resolution(result))) {
                    Some(ty) => format!("compare_exchange<{}>({operands})", ty?),
                    None => format!("atomicCAS(&{operands})"),
                };
                return self.evaluate(result, &text);
            }
        };
        self.evaluate(result, &format!("{name}(&{place}, {x})"))
    }
}
