//! The committed file of budgets.

use std::collections::BTreeMap;
use std::fs;

use crate::rows::ROWS;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/budgets.txt");
const HEADER: &str = "# Instructions for each call on x86-64 Linux. `scripts/instructions --record` writes this file.\n";

/// Instructions for each call, by the name of the row.
pub type Budgets = BTreeMap<String, f64>;

pub fn load() -> Result<Budgets, String> {
    let text = fs::read_to_string(PATH).map_err(|error| format!("cannot read {PATH}: {error}"))?;
    let lines = text.lines().map(str::trim);
    lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| parse(line).ok_or_else(|| format!("{PATH}: not a name and a count: {line}")))
        .collect()
}

fn parse(line: &str) -> Option<(String, f64)> {
    let mut words = line.split_whitespace();
    let (name, budget) = (words.next()?, words.next()?.parse::<f64>().ok()?);
    (budget.is_finite() && budget > 0.0).then(|| (name.to_owned(), budget))
}

/// Leaves out any budget whose row is gone.
pub fn save(budgets: &Budgets) -> Result<(), String> {
    let mut text = HEADER.to_owned();
    for row in ROWS {
        if let Some(budget) = budgets.get(row.name) {
            text += &format!("{:<24} {budget:>7.1}  {}\n", row.name, row.workload);
        }
    }
    fs::write(PATH, text).map_err(|error| format!("cannot write {PATH}: {error}"))
}
