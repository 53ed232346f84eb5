//! Figures in plain words, for reasons and tables.

use std::fmt::Display;

/// The two largest units: "3 h 10 min".
pub fn duration(seconds: f64) -> String {
    const UNITS: [(u64, &str); 4] = [(86_400, "d"), (3600, "h"), (60, "min"), (1, "s")];
    if seconds < 0.0 {
        return format!("-{}", duration(-seconds));
    }
    if seconds > 0.0 && seconds < 0.9995 {
        return format!("{:.0} ms", (seconds * 1000.0).max(1.0));
    }
    let whole = seconds.round() as u64;
    let index = UNITS.iter().position(|(size, _)| whole >= *size).unwrap_or(UNITS.len() - 1);
    let (size, unit) = UNITS[index];
    match UNITS.get(index + 1).map(|(small, name)| (whole % size / small, name)) {
        Some((rest, name)) if rest > 0 && whole / size < 100 => format!("{} {unit} {rest} {name}", whole / size),
        _ => format!("{} {unit}", count(whole / size)),
    }
}

/// "1,463".
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::with_capacity(digits.len() * 4 / 3);
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// "1 record", "5,000 records".
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// A rate or a factor, with decimals only where they matter.
pub fn figure(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..0.095 => format!("{value:.3}"),
        ..9.95 => format!("{value:.1}"),
        _ => count(value.round() as u64),
    }
}

/// "1, 2, 3 and 4 more".
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    list_some(items, 3)
}

pub fn list_all<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    list_some(items, usize::MAX)
}

pub fn list_some<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    let last = match items.count() {
        0 => shown.pop().unwrap_or_default(),
        more => format!("{} more", count(more as u64)),
    };
    if shown.is_empty() { last } else { format!("{} and {last}", shown.join(", ")) }
}

/// "partition 3", "partitions 0, 1 and 2".
pub fn partitions(ids: &[i32]) -> String {
    format!("partition{} {}", if ids.len() == 1 { "" } else { "s" }, list(ids))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_counts_and_lists_are_written_in_plain_words() {
        let durations =
            [(0.0, "0 s"), (0.25, "250 ms"), (59.6, "1 min"), (11_400.0, "3 h 10 min"), (-90.0, "-1 min 30 s")];
        for (seconds, text) in durations {
            assert_eq!(duration(seconds), text);
        }
        assert_eq!(counted(1_234_567, "record"), "1,234,567 records");
        assert_eq!(partitions(&[3]), "partition 3");
        assert_eq!(partitions(&[0, 1, 2, 3, 4]), "partitions 0, 1, 2 and 2 more");
    }
}
