//! Medians with their spread, and the targets, as Markdown tables.

use std::fmt;

/// Each cell holds one figure for every run.
pub(crate) struct Table {
    headings: &'static [&'static str],
    rows: Vec<(String, Vec<Vec<f64>>)>,
}

impl Table {
    /// The first heading stands over the names of the rows.
    pub(crate) fn new(headings: &'static [&'static str]) -> Self {
        Self { headings, rows: Vec::new() }
    }

    pub(crate) fn add(&mut self, name: &str, figures: &[f64]) {
        eprintln!("{name}: {} ({})", number(figures[0]), self.headings[1]);
        let known = self.rows.iter().position(|(row, _)| row == name);
        let row = known.unwrap_or_else(|| {
            self.rows.push((name.to_owned(), vec![Vec::new(); figures.len()]));
            self.rows.len() - 1
        });
        self.rows[row].1.iter_mut().zip(figures).for_each(|(cell, figure)| cell.push(*figure));
    }

    /// `None` if that row was not run.
    pub(crate) fn median(&self, name: &str, heading: &str) -> Option<f64> {
        let column = self.headings[1..].iter().position(|known| *known == heading).unwrap();
        self.rows.iter().find(|(row, _)| row == name).map(|(_, cells)| quantile(&cells[column], 0.5))
    }

    pub(crate) fn ratio(&self, name: &str, other: &str, heading: &str) -> Option<f64> {
        Some(self.median(name, heading)? / self.median(other, heading)?)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| {} |\n|{}", self.headings.join(" | "), "---|".repeat(self.headings.len()))?;
        for (name, cells) in &self.rows {
            write!(f, "| {name} |")?;
            for cell in cells {
                match [0.5, 0.0, 1.0].map(|share| number(quantile(cell, share))) {
                    [median, least, most] if least == most => write!(f, " {median} |")?,
                    [median, least, most] => write!(f, " {median} ({least}–{most}) |")?,
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

pub(crate) fn quantile(figures: &[f64], share: f64) -> f64 {
    let mut sorted = figures.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

fn number(figure: f64) -> String {
    let decimals = match figure {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        0.5.. => 2,
        _ => 3,
    };
    format!("{figure:.decimals$}")
}

#[derive(Default)]
pub(crate) struct Targets(String);

impl Targets {
    pub(crate) fn at_least(&mut self, bound: f64, what: &str, measured: Option<f64>) {
        self.add(what, &format!("at least {bound}"), measured.map(|figure| (figure, figure >= bound)));
    }

    pub(crate) fn at_most(&mut self, bound: f64, what: &str, measured: Option<f64>) {
        self.add(what, &format!("at most {bound}"), measured.map(|figure| (figure, figure <= bound)));
    }

    fn add(&mut self, what: &str, target: &str, measured: Option<(f64, bool)>) {
        if let Some((figure, is_met)) = measured {
            let verdict = if is_met { "met" } else { "**missed**" };
            self.0 += &format!("| {what} | {target} | {} | {verdict} |\n", number(figure));
        }
    }
}

impl fmt::Display for Targets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "| figure | target | measured | |\n|---|---|---|---|\n{}", self.0)
    }
}
