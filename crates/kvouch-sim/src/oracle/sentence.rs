//! Takes the figures out of a clause, and leaves its wording.

const UNITS: [(&str, f64); 5] = [("ms", 0.001), ("s", 1.0), ("min", 60.0), ("h", 3600.0), ("d", 86_400.0)];

#[derive(Debug, PartialEq)]
pub enum Figure {
    Number(f64),
    /// A duration stands for all from `seconds` to `seconds + cut`, since its smaller units are left out.
    Duration {
        seconds: f64,
        cut: f64,
    },
    Partitions(Vec<u64>),
}

/// The wording has N for each number, D for each duration, and P for each list of partitions.
pub fn parse(mut clause: &str) -> (String, Vec<Figure>) {
    let (mut wording, mut figures) = (String::new(), Vec::new());
    while let Some(start) = clause.find(|c: char| c.is_ascii_digit()) {
        let (words, rest) = clause.split_at(start);
        let before_list = words.strip_suffix("partition ").or(words.strip_suffix("partitions "));
        let (letter, figure, rest) = if before_list.is_some() { partitions(rest) } else { quantity(rest) };
        wording.extend([before_list.unwrap_or(words), letter]);
        figures.push(figure);
        clause = rest;
    }
    (wording + clause, figures)
}

fn number(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != ',' && c != '.').unwrap_or(text.len());
    let digits = text[..end].trim_end_matches([',', '.']);
    Some((digits.replace(',', "").parse().ok()?, &text[digits.len()..]))
}

/// A number with a unit of time: the seconds, the unit's size, and the rest.
fn time(text: &str) -> Option<(f64, f64, &str)> {
    let (count, rest) = number(text)?;
    let rest = rest.strip_prefix(' ')?;
    let (word, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
    UNITS.iter().find(|(unit, _)| *unit == word).map(|(_, size)| (count * size, *size, rest))
}

fn quantity(text: &str) -> (&'static str, Figure, &str) {
    let Some((large, size, rest)) = time(text) else {
        let (value, rest) = number(text).expect("the text begins with a digit");
        return ("N", Figure::Number(value), rest);
    };
    let (small, rest) = rest.strip_prefix(' ').and_then(time).map_or((0.0, rest), |(small, _, rest)| (small, rest));
    let cut = UNITS.iter().map(|(_, smaller)| *smaller).rfind(|smaller| *smaller < size).unwrap_or(0.0);
    ("D", Figure::Duration { seconds: large + small, cut }, rest)
}

fn partitions(text: &str) -> (&'static str, Figure, &str) {
    let (mut ids, mut rest, mut next) = (Vec::new(), text, number(text));
    while let Some((id, after)) = next {
        ids.push(id as u64);
        rest = after;
        next = after.strip_prefix(", ").or(after.strip_prefix(" and ")).and_then(number);
    }
    ("P", Figure::Partitions(ids), rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clause_falls_into_its_wording_and_its_figures() {
        let (wording, figures) = parse("no progress on partitions 0, 1 and 2 for 3 h 10 min with 1,463 waiting");
        assert_eq!(wording, "no progress on P for D with N waiting");
        let idle = Figure::Duration { seconds: 11_400.0, cut: 60.0 };
        assert_eq!(figures, [Figure::Partitions(vec![0, 1, 2]), idle, Figure::Number(1463.0)]);
    }
}
