//! Reads a time, or says which flag would.

use std::cell::RefCell;

use jiff::civil::Time;
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use transom::Timestamp;

use crate::text;

/// The layouts other than ISO 8601 that have one reading, each with the times of day that may follow.
const DATES: [(&str, &[&str]); 8] = [
    ("%d/%b/%Y", &[":%T%.f %z"]),
    ("%Y-%m-%d", TIMES_OF_DAY),
    ("%Y/%m/%d", TIMES_OF_DAY),
    ("%d %b %Y", TIMES_OF_DAY),
    ("%d %B %Y", TIMES_OF_DAY),
    ("%d-%b-%Y", TIMES_OF_DAY),
    ("%b %d, %Y", TIMES_OF_DAY),
    ("%a, %d %b %Y", TIMES_OF_DAY),
];
const TIMES_OF_DAY: &[&str] = &[
    " %T%.f",
    " %T%.f %z",
    " %T%.f %:z",
    " %T%.f UTC",
    " %T%.f GMT",
    " %H:%M",
    " %I:%M:%S %p",
    " %I:%M %p",
    "",
];
/// The layouts of a time that is all digits, and so looks like a Unix number, by its length.
const DIGITS: [(usize, &str); 5] = [
    (8, "%Y%m%d"),
    (10, "%Y%m%d%H"),
    (12, "%Y%m%d%H%M"),
    (12, "%y%m%d%H%M%S"),
    (14, "%Y%m%d%H%M%S"),
];

pub enum TimeFormat {
    /// ISO 8601, or one of `DATES`. It holds the pattern that last fitted, to try that one first.
    Unambiguous(RefCell<Option<String>>),
    Unix(Unit),
    /// For `strptime`.
    Pattern(String),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Unit {
    pub name: &'static str,
    nanos: u64,
}

impl Unit {
    pub const ALL: [Self; 4] = [
        Self {
            name: "s",
            nanos: 1_000_000_000,
        },
        Self {
            name: "ms",
            nanos: 1_000_000,
        },
        Self {
            name: "us",
            nanos: 1_000,
        },
        Self {
            name: "ns",
            nanos: 1,
        },
    ];

    /// The unit that puts `number` between the years 1990 and 2100.
    fn likely(number: u64) -> Option<Self> {
        let years = Timestamp::from_secs(631_152_000)..Timestamp::from_secs(4_102_444_800);
        let time = |unit: &Self| Timestamp::from_nanos(number.saturating_mul(unit.nanos));
        Self::ALL
            .into_iter()
            .find(|unit| years.contains(&time(unit)))
    }
}

/// Digits, with or without a fraction. It never passes through a float, which would round it.
struct Number<'a> {
    digits: &'a str,
    whole: u64,
    fraction: &'a str,
}

impl<'a> Number<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        (!whole.is_empty() && is_digits(whole) && is_digits(fraction)).then(|| Self {
            digits: whole,
            whole: whole.parse().unwrap_or(u64::MAX),
            fraction,
        })
    }

    fn nanos(&self, unit: Unit) -> i128 {
        let places = std::iter::successors(Some(unit.nanos / 10), |place| Some(place / 10));
        let digits = self.fraction.bytes().map(|digit| u64::from(digit - b'0'));
        let fraction: u64 = digits.zip(places).map(|(digit, place)| digit * place).sum();
        i128::from(self.whole) * i128::from(unit.nanos) + i128::from(fraction)
    }

    /// Each option that would read it, with the date that would come of that.
    fn advice(&self) -> String {
        let as_date = self.as_date();
        let as_number = Unit::likely(self.whole).and_then(|unit| {
            let time = text::time(in_range(self.nanos(unit)).ok()?);
            Some(format!("--unit {} to read it as {time}", unit.name))
        });
        match (as_number, as_date) {
            (Some(number), Some(date)) => format!("try {number}, or {date}"),
            (Some(number), None) => format!("try {number}, or --format if the digits spell a date"),
            (None, Some(date)) => format!("try {date}"),
            // The years 1982 to 2091, in days since 1900.
            (None, None) if (30_000..70_000).contains(&self.whole) => {
                "if it is a spreadsheet's day number, export it as a date, and otherwise give --unit".into()
            }
            (None, None) => {
                "--unit takes s, ms, us or ns since 1970, and --format digits that spell a date".into()
            }
        }
    }

    /// Each `--format` by which the digits spell a date.
    fn as_date(&self) -> Option<String> {
        let layouts = DIGITS.iter().filter(|(len, _)| *len == self.digits.len());
        let options = layouts.filter_map(|(_, pattern)| {
            let time = text::time(fitting(pattern, self.digits)?);
            Some(format!("--format '{pattern}' to read it as {time}"))
        });
        options.reduce(|first, second| format!("{first}, or {second}"))
    }
}

impl TimeFormat {
    pub fn parse(&self, text: &str) -> Result<Timestamp, String> {
        let text = text.trim();
        if text.is_empty() {
            return Err("it is empty, and every row needs a time".into());
        }
        match self {
            Self::Unambiguous(last) => match iso(text) {
                Ok(nanos) => in_range(nanos),
                Err(error) => {
                    unambiguous(text, &mut last.borrow_mut()).ok_or_else(|| not_iso(text, &error))
                }
            },
            Self::Unix(unit) => {
                let number = Number::parse(text).ok_or_else(|| not_a_number(text))?;
                in_range(number.nanos(*unit))
                    .map_err(|cause| format!("{cause}: {}", number.advice()))
            }
            Self::Pattern(pattern) => patterned(pattern, text)
                .map_err(|error| format!("it does not fit --format ({})", detail(&error)))
                .and_then(in_range),
        }
    }

    pub fn can_read(&self, text: &[u8]) -> bool {
        self.parse(&String::from_utf8_lossy(text)).is_ok()
    }

    /// Whether `text`, which it can read, gives no time of day.
    pub fn is_date_alone(&self, text: &str) -> bool {
        match self {
            Self::Unambiguous(_) => {
                Pieces::parse(text.trim()).map_or(!text.contains(':'), |it| it.time().is_none())
            }
            Self::Unix(_) => false,
            Self::Pattern(pattern) => strtime::parse(pattern, text.trim())
                .is_ok_and(|it| it.hour().is_none() && it.timestamp().is_none()),
        }
    }

    /// A warning if the times look misread. That is no error, since a log may count from its start.
    pub fn doubt(&self, latest: Timestamp) -> Option<String> {
        let (end, is_1970) = (text::time(latest), latest.as_secs() < 365 * 86_400);
        let Self::Unix(given) = self else {
            return is_1970
                .then(|| format!("the log ends at {end}: check --time, and any --format"));
        };
        let digits = (latest.as_nanos() / given.nanos).to_string();
        let number = Number::parse(&digits)?;
        let likely = Unit::likely(number.whole).filter(|unit| unit != given);
        // Seconds of these years often spell a date by chance, and longer numbers seldom do.
        let as_date = number.as_date().filter(|_| digits.len() > 10);
        let advice = match (as_date, likely) {
            (Some(date), _) => format!("if its digits spell a date, try {date}"),
            (None, Some(likely)) => format!("did you mean --unit {}?", likely.name),
            (None, None) if is_1970 => "unless it counts from its start, check --unit, or for digits like 20240131 give --format".into(),
            (None, None) => return None,
        };
        Some(format!(
            "with --unit {} the log ends at {end}: {advice}",
            given.name
        ))
    }
}

fn in_range(nanos: i128) -> Result<Timestamp, String> {
    match u64::try_from(nanos) {
        Ok(nanos) if nanos < u64::MAX => Ok(Timestamp::from_nanos(nanos)),
        _ if nanos < 0 => Err("it is before 1970".into()),
        _ => Err("it is after the year 2554".into()),
    }
}

fn iso(text: &str) -> Result<i128, jiff::Error> {
    let pieces = Pieces::parse(text)?;
    let civil = pieces
        .date()
        .to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let instant = match pieces.to_numeric_offset() {
        Some(offset) => offset.to_timestamp(civil)?,
        None => match pieces.to_time_zone()? {
            Some(zone) => zone.to_timestamp(civil)?,
            None => Offset::UTC.to_timestamp(civil)?,
        },
    };
    Ok(instant.as_nanosecond())
}

fn patterned(pattern: &str, text: &str) -> Result<i128, jiff::Error> {
    let mut parts = strtime::parse(pattern, text)?;
    if parts.iana_time_zone().is_some() {
        return Ok(parts.to_zoned_datetime()?.timestamp().as_nanosecond());
    }
    if parts.offset().is_none() {
        parts.set_offset(Some(Offset::UTC));
    }
    Ok(parts.to_timestamp()?.as_nanosecond())
}

/// The time that `text` is by `pattern`. A year of two digits is out of range, and so never guessed.
fn fitting(pattern: &str, text: &str) -> Option<Timestamp> {
    in_range(patterned(pattern, text).ok()?).ok()
}

fn unambiguous(text: &str, last: &mut Option<String>) -> Option<Timestamp> {
    if let Some(time) = last.as_ref().and_then(|pattern| fitting(pattern, text)) {
        return Some(time);
    }
    let mut patterns = DATES
        .iter()
        .flat_map(|(date, times)| times.iter().map(move |time| format!("{date}{time}")));
    patterns.find_map(|pattern| {
        let time = fitting(&pattern, text)?;
        *last = Some(pattern);
        Some(time)
    })
}

fn not_iso(text: &str, error: &jiff::Error) -> String {
    match Number::parse(text) {
        Some(number) => format!("it is a number, not an ISO 8601 time: {}", number.advice()),
        None if text.parse::<Time>().is_ok() => {
            "it has no date: name both columns, as in --time Date --time Time".into()
        }
        None => format!(
            "it is not like 2024-01-31T23:59:59Z ({}): \
             for another layout give --format, such as '%d/%m/%Y %H:%M:%S'",
            detail(error)
        ),
    }
}

fn not_a_number(text: &str) -> String {
    let cause = if text.strip_prefix('-').and_then(Number::parse).is_some() {
        "it is before 1970"
    } else if iso(text).is_ok() {
        "it is an ISO 8601 time: leave out --unit"
    } else if text.contains(['e', 'E']) && text.replace(',', ".").parse::<f64>().is_ok() {
        "it has an exponent, so it may have been rounded: export the column with all its digits"
    } else {
        "--unit needs plain digits, with no separator but a decimal point"
    };
    cause.into()
}

/// The innermost cause, which may quote the input.
fn detail(error: &jiff::Error) -> String {
    let chain = error.to_string();
    text::printable(chain.rsplit(": ").next().unwrap_or_default())
}
