//! A printable table of a model.

use std::fmt;

use super::Visitor;
use crate::tensor::Tensor;

/// A module with more parameters than this has a line for each.
const MOST_ON_A_LINE: usize = 4;

/// A model's modules, each with its own parameters, and their totals. See [`Module::summary`](super::Module::summary).
#[derive(Debug)]
pub struct Summary {
    rows: Vec<Row>,
    parameters: Vec<(String, Tensor)>,
}

#[derive(Debug)]
pub(super) struct Row {
    pub path: String,
    pub description: String,
}

impl Summary {
    pub(super) fn new(description: String, walked: Visitor) -> Summary {
        let rows =
            [Row { path: String::new(), description }].into_iter().chain(walked.rows.unwrap_or_default()).collect();
        Summary { rows, parameters: walked.parameters }
    }

    /// The number of elements in all parameters.
    pub fn parameters(&self) -> usize {
        self.count(|_| true)
    }

    /// The number of elements in the parameters that need gradients.
    pub fn trainable(&self) -> usize {
        self.count(Tensor::requires_grad)
    }

    fn count(&self, counted: impl Fn(&Tensor) -> bool) -> usize {
        self.parameters.iter().filter(|(_, parameter)| counted(parameter)).map(|(_, parameter)| parameter.numel()).sum()
    }
}

/// The rest of `path`, if it lies within `outer`.
fn within<'a>(path: &'a str, outer: &str) -> Option<&'a str> {
    if outer.is_empty() { Some(path) } else { path.strip_prefix(outer)?.strip_prefix('.') }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A module comes after those that hold it, so the last one that holds a parameter is its own.
        let mut own = vec![Vec::new(); self.rows.len()];
        for (path, parameter) in &self.parameters {
            let owner =
                self.rows.iter().enumerate().rev().find_map(|(index, row)| Some((index, within(path, &row.path)?)));
            if let Some((index, name)) = owner {
                own[index].push(format!(
                    "{name} {:?}{}",
                    parameter.shape(),
                    if parameter.requires_grad() { "" } else { " frozen" }
                ));
            }
        }
        let width =
            |text: fn(&Row) -> &String| self.rows.iter().map(|row| text(row).chars().count()).max().unwrap_or(0);
        let (paths, descriptions) = (width(|row| &row.path), width(|row| &row.description));
        for (Row { path, description }, own) in self.rows.iter().zip(own) {
            let head = format!("{path:paths$}  {description:descriptions$}  ");
            let separator =
                if own.len() > MOST_ON_A_LINE { format!("\n{:1$}", "", paths + descriptions + 4) } else { ", ".into() };
            writeln!(f, "{}", (head + &own.join(&separator)).trim_end())?;
        }
        write!(f, "{} parameters, {} trainable", self.parameters(), self.trainable())
    }
}
