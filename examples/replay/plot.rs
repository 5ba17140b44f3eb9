//! The window's size over time, in fixed memory however long the log is.

use std::io::{self, Write};

use transom::Timestamp;

use crate::text;

const MAX_BUCKETS: u64 = 1_024;
const COLUMNS: usize = 64;
const ROWS: usize = 6;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The greatest size in each of a run of equal spans of time, which double when there are too many.
#[derive(Default)]
pub struct Plot {
    start: Timestamp,
    end: Timestamp,
    /// A bucket is two to this power nanoseconds wide.
    scale: u32,
    buckets: Vec<usize>,
}

impl Plot {
    /// Adds buckets up to `time`, each opening at `size_at` its start.
    pub fn extend_to(&mut self, time: Timestamp, mut size_at: impl FnMut(Timestamp) -> usize) {
        if self.buckets.is_empty() {
            self.start = time;
        }
        self.end = self.end.max(time);
        let elapsed = self.end.as_nanos() - self.start.as_nanos();
        while elapsed >> self.scale >= MAX_BUCKETS {
            self.buckets = self.buckets.chunks(2).map(greatest).collect();
            self.scale += 1;
        }
        for bucket in self.buckets.len() as u64..=elapsed >> self.scale {
            let opens = self.start.as_nanos() + (bucket << self.scale);
            self.buckets.push(size_at(Timestamp::from_nanos(opens)));
        }
    }

    /// Notes a size at the latest time.
    pub fn record(&mut self, size: usize) {
        if let Some(last) = self.buckets.last_mut() {
            *last = size.max(*last);
        }
    }

    pub fn peak(&self) -> usize {
        greatest(&self.buckets)
    }

    /// Draws nothing if no time passed.
    pub fn draw(&self, out: &mut impl Write) -> io::Result<()> {
        let (len, peak) = (self.buckets.len(), self.peak());
        if len < 2 || peak == 0 {
            return Ok(());
        }
        let heights: Vec<_> = (0..COLUMNS)
            .map(|column| {
                let (from, to) = (column * len / COLUMNS, (column + 1) * len / COLUMNS);
                (greatest(&self.buckets[from..to.max(from + 1)]) * ROWS * 8).div_ceil(peak)
            })
            .collect();

        let top = text::count(peak);
        let margin = top.len() + 2;
        writeln!(out, "\n  Rows live over time")?;
        for row in (0..ROWS).rev() {
            let cell = |height: &usize| EIGHTHS[height.saturating_sub(row * 8).min(8)];
            let bars: String = heights.iter().map(cell).collect();
            let (label, axis) = if row == ROWS - 1 {
                (&*top, '┤')
            } else {
                ("", '│')
            };
            writeln!(out, "{label:>margin$} {axis}{}", bars.trim_end())?;
        }
        writeln!(out, "{:>margin$} └{}", 0, "─".repeat(COLUMNS))?;
        let (start, end) = (text::time(self.start), text::time(self.end));
        writeln!(
            out,
            "{:margin$}  {start}{end:>rest$}",
            "",
            rest = COLUMNS - start.len()
        )
    }
}

fn greatest(sizes: &[usize]) -> usize {
    sizes.iter().copied().max().unwrap_or(0)
}
