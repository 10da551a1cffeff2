//! Keeps the committed listings of the public API true, so that a change to the API shows in its diff.

mod c;
mod rust;

use std::collections::HashSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Parser)]
struct Args {
    /// What rustdoc writes for the library, as JSON
    rustdoc: PathBuf,
    /// The C header
    header: PathBuf,
    /// The folder of the listings
    listings: PathBuf,
    /// Writes the listings anew
    #[arg(long)]
    update: bool,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let header = std::fs::read_to_string(&args.header)?;
    let rust = check(&args.listings.join("rust.txt"), &rust::listing(&args.rustdoc)?, args.update)?;
    let c = check(&args.listings.join("c.txt"), &c::listing(&header), args.update)?;
    Ok(if rust && c { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check(path: &Path, items: &[String], update: bool) -> Result<bool> {
    let name = path.display();
    let listed = std::fs::read_to_string(path).map_err(|error| format!("{name}: {error}"))?;
    let (listed, items) = (Vec::from_iter(listed.lines()), Vec::from_iter(items.iter().map(String::as_str)));
    let (gone, new) = (lacking(&listed, &items), lacking(&items, &listed));
    gone.iter().for_each(|item| println!("- {item}"));
    new.iter().for_each(|item| println!("+ {item}"));
    if update {
        std::fs::write(path, items.join("\n") + "\n")?;
    } else if !gone.is_empty() || !new.is_empty() {
        println!(
            "{name}: {} items are gone, and {} new. If that is meant, run scripts/api --update",
            gone.len(),
            new.len()
        );
        return Ok(false);
    }
    println!("{name}: {} items", items.len());
    Ok(true)
}

/// Those of `items` that `others` lacks.
fn lacking<'a>(items: &[&'a str], others: &[&str]) -> Vec<&'a str> {
    let others: HashSet<&str> = others.iter().copied().collect();
    items.iter().copied().filter(|item| !others.contains(item)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_difference_fails_until_an_update_lists_it() {
        let path = std::env::temp_dir().join(format!("rushlight-api-{}.txt", std::process::id()));
        let passes = |items: &[&str], update| {
            check(&path, &Vec::from_iter(items.iter().map(|item| item.to_string())), update).unwrap()
        };
        std::fs::write(&path, "a\nb\n").unwrap();
        assert!(passes(&["a", "b"], false));
        assert!(!passes(&["a", "b", "c"], false));
        assert!(!passes(&["a", "changed"], false) && !passes(&["a"], false));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "a\nb\n");
        assert!(passes(&["a", "c"], true) && passes(&["a", "c"], false));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "a\nc\n");
        std::fs::remove_file(path).unwrap();
    }
}
