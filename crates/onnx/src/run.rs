//! The interpreter, and the ops that run subgraphs.
//!
//! It is async only so that a browser can wait for a value that decides a shape. Elsewhere such a read blocks, and the
//! future is ready when it is first polled.

use std::panic::Location;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use rushlight::{DType, Device, Readback, Result, Site};

use crate::array::{Array, Place, Value, position};
use crate::element::Element;
use crate::graph::{ABSENT, Attribute, Graph, Slot, Step};
use crate::host::Host;
use crate::ops::{Body, Call};
use crate::signature::Dim;

#[derive(Clone, Copy)]
pub(crate) enum Waiting {
    Block,
    Await,
}

impl Waiting {
    pub async fn bytes(self, readback: Readback<Vec<u8>>) -> Result<Vec<u8>> {
        match self {
            Waiting::Block => readback.wait(),
            Waiting::Await => readback.await,
        }
    }
}

/// The result of a future that waits only by `Waiting::Block`.
pub(crate) fn finish<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => Err(invalid!("a blocking call had to wait")),
    }
}

pub(crate) struct Run<'a> {
    pub slots: Vec<Value>,
    pub device: &'a Device,
    pub waiting: Waiting,
    /// The user's line, for errors.
    pub caller: &'static Location<'static>,
}

impl Run<'_> {
    pub async fn graph(&mut self, graph: &Graph, inputs: Vec<Value>) -> Result<Vec<Value>> {
        graph.inputs.iter().zip(inputs).for_each(|(&slot, value)| self.slots[slot] = value);
        for step in &graph.steps {
            let site = Site::new(step.op.name, Some(&step.name), self.caller);
            let results = self.step(step, &site).await?;
            if let Some(missing) = (results.len()..step.outputs.len()).find(|&index| step.outputs[index] != ABSENT) {
                return Err(site.within(|| invalid!("it has no output {missing}")));
            }
            for (&slot, value) in step.outputs.iter().zip(results).filter(|(slot, _)| **slot != ABSENT) {
                self.slots[slot] = value;
            }
            step.frees.iter().for_each(|&slot| self.slots[slot] = Value::Absent);
        }
        let outputs = self.values(&graph.outputs);
        let own = graph.steps.iter().flat_map(|step| &step.outputs).chain(&graph.inputs);
        own.for_each(|&slot| self.slots[slot] = Value::Absent);
        Ok(outputs)
    }

    fn values(&self, slots: &[Slot]) -> Vec<Value> {
        slots.iter().map(|&slot| self.slots[slot].clone()).collect()
    }

    fn call<'a>(&'a self, step: &'a Step) -> Call<'a> {
        Call { step, slots: &self.slots, place: Place(Some(self.device)) }
    }

    async fn step(&mut self, step: &Step, site: &Site) -> Result<Vec<Value>> {
        // All the reads start before any is waited for. An integer then stays on the host, for whatever else needs it. A
        // float goes back, since it may carry a gradient.
        let mut reads = Vec::new();
        for slot in step.op.reads.iter().map(|&index| step.input(index)) {
            if let Value::Array(Array::Device(tensor)) = &self.slots[slot] {
                reads.push((slot, tensor.clone(), site.within(|| tensor.read_bytes())));
            }
        }
        let mut floats = Vec::new();
        for (slot, tensor, readback) in reads {
            self.slots[slot] = Host::read(&tensor, &self.waiting.bytes(readback).await?).into();
            floats.extend(tensor.dtype().is_float().then_some((slot, tensor)));
        }
        let results = match step.op.body {
            Body::If => Box::pin(self.branch(step, site)).await,
            Body::Loop => Box::pin(self.repeat(step, site)).await,
            Body::Scan => Box::pin(self.scan(step, site)).await,
            _ => site.within(|| self.call(step).run()),
        };
        floats.into_iter().for_each(|(slot, tensor)| self.slots[slot] = tensor.into());
        results
    }

    async fn branch(&mut self, step: &Step, site: &Site) -> Result<Vec<Value>> {
        let name = |holds| if holds { "then_branch" } else { "else_branch" };
        let graph = site.within(|| subgraph(step, name(self.call(step).number(0)?.is_true()), 0, 0))?;
        self.graph(graph, Vec::new()).await
    }

    async fn repeat(&mut self, step: &Step, site: &Site) -> Result<Vec<Value>> {
        let mut carried = self.values(step.inputs.get(2..).unwrap_or_default());
        let count = carried.len();
        let body = site.within(|| subgraph(step, "body", count + 2, count + 1))?;
        let most = site.within(|| self.call(step).optional_number(0))?.map_or(i64::MAX, |most| most.int());
        let mut goes_on = site.within(|| self.call(step).optional_number(1))?.is_none_or(|first| first.is_true());
        let mut gathered = vec![Vec::new(); body.outputs.len() - count - 1];
        let mut round = 0;
        while goes_on && round < most {
            let counters = [Host::ints(&[], [round]).into(), Host::new(Element::Bool, &[], [true.into()]).into()];
            let mut results = self.graph(body, counters.into_iter().chain(carried).collect()).await?.into_iter();
            let condition = results.next().unwrap_or_default();
            if step.input(1) != ABSENT {
                goes_on = self.holds(&condition, site).await?;
            }
            carried = results.by_ref().take(count).collect();
            gathered.iter_mut().zip(results).for_each(|(all, result)| all.push(result));
            round += 1;
        }
        for (index, parts) in gathered.iter().enumerate() {
            carried.push(site.within(|| self.stack(parts, 0, body, 1 + count + index))?);
        }
        Ok(carried)
    }

    async fn holds(&self, condition: &Value, site: &Site) -> Result<bool> {
        let host = match site.within(|| condition.array())? {
            Array::Host(host) => host.clone(),
            Array::Device(tensor) => Host::read(tensor, &self.waiting.bytes(tensor.read_bytes()).await?),
        };
        let single =
            host.single().ok_or_else(|| site.within(|| invalid!("its condition has shape {:?}", host.shape)))?;
        Ok(single.is_true())
    }

    async fn scan(&mut self, step: &Step, site: &Site) -> Result<Vec<Value>> {
        let nth = |name, index: usize| step.list(name).and_then(|list| list.get(index)).copied().unwrap_or(0);
        let scanned = usize::try_from(step.int("num_scan_inputs").unwrap_or(0)).unwrap_or(0);
        let count = step.inputs.len().saturating_sub(scanned);
        let (body, sources, length) = site.within(|| {
            let mut sources: Vec<(Array, usize)> = Vec::new();
            for (index, &slot) in step.inputs[count..].iter().enumerate() {
                let source = self.slots[slot].array()?;
                sources.push((source.clone(), position(nth("scan_input_axes", index), source.rank())?));
            }
            let lengths: Vec<usize> = sources.iter().map(|(source, axis)| source.shape()[*axis]).collect();
            let length = lengths.first().filter(|&first| lengths.iter().all(|length| length == first));
            let length = *length.ok_or_else(|| invalid!("the scanned inputs have the lengths {lengths:?}"))?;
            Ok::<_, rushlight::Error>((subgraph(step, "body", step.inputs.len(), count)?, sources, length))
        })?;

        let mut carried = self.values(&step.inputs[..count]);
        let mut gathered = vec![Vec::new(); body.outputs.len() - count];
        for round in 0..length {
            for (index, (source, axis)) in sources.iter().enumerate() {
                let at = if nth("scan_input_directions", index) == 0 { round } else { length - 1 - round };
                carried.push(site.within(|| source.select(*axis, at))?.into());
            }
            let mut results = self.graph(body, carried).await?.into_iter();
            carried = results.by_ref().take(count).collect();
            gathered.iter_mut().zip(results).for_each(|(all, result)| all.push(result));
        }
        for (index, mut parts) in gathered.into_iter().enumerate() {
            if nth("scan_output_directions", index) != 0 {
                parts.reverse();
            }
            carried.push(site.within(|| self.stack(&parts, nth("scan_output_axes", index), body, count + index))?);
        }
        Ok(carried)
    }

    /// Joins what each round gave for the body's output number `output`.
    fn stack(&self, parts: &[Value], axis: i64, body: &Graph, output: usize) -> Result<Value> {
        let place = Place(Some(self.device));
        let parts = parts.iter().map(|part| part.array().cloned()).collect::<Result<Vec<_>>>()?;
        if let Some(first) = parts.first() {
            return Ok(Array::stack(&parts, position(axis, first.rank() + 1)?, place)?.into());
        }
        let declared = body.declared[output].as_ref();
        let dims = declared.and_then(|info| info.shape.as_ref()).into_iter().flatten();
        let mut shape: Vec<usize> = dims.map(|dim| if let Dim::Fixed(size) = dim { *size } else { 0 }).collect();
        shape.insert(position(axis, shape.len() + 1)?, 0);
        let element = Element::of_dtype(declared.map_or(DType::F32, |info| info.dtype));
        Ok(Array::full(&shape, false.into(), element, place)?.into())
    }
}

/// The graph `name` of `step`, which must take `inputs` values and give at least `outputs`.
fn subgraph<'a>(step: &'a Step, name: &str, inputs: usize, outputs: usize) -> Result<&'a Graph> {
    let Some(Attribute::Graph(graph)) = step.attribute(name) else { return Err(invalid!("it has no graph {name}")) };
    let (takes, gives) = (graph.inputs.len(), graph.outputs.len());
    ensure!(
        takes == inputs && gives >= outputs,
        "its {name} should take {inputs} values and give at least {outputs}, and it takes {takes} and gives {gives}"
    );
    Ok(graph)
}
