//! Tells the story in the terminal: acts, paragraphs, commands and figures.

use std::io::stdin;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

const WIDTH: usize = 100;
const READING_TIME: Duration = Duration::from_secs(10);

pub struct Narrator {
    step: bool,
    acts: u32,
}

impl Narrator {
    pub fn new(step: bool) -> Self {
        Self { step, acts: 0 }
    }

    pub fn act(&mut self, title: &str) -> Result<()> {
        if self.acts > 0 {
            self.pause()?;
        }
        self.acts += 1;
        println!("\n== {}. {title} ==", self.acts);
        Ok(())
    }

    /// Leaves time to read, and to look at the page. With `--step`, that ends with Enter, or with the input.
    pub fn pause(&self) -> Result<()> {
        if self.step {
            println!("\nPress Enter");
            stdin().read_line(&mut String::new())?;
        } else {
            std::thread::sleep(READING_TIME);
        }
        Ok(())
    }
}

/// Prints a paragraph.
pub fn say(text: &str) {
    let mut line = String::new();
    println!();
    for word in text.split_whitespace() {
        if !line.is_empty() && line.chars().count() + word.chars().count() > WIDTH {
            println!("{}", std::mem::take(&mut line).trim_end());
        }
        line.extend([word, " "]);
    }
    println!("{}", line.trim_end());
}

pub fn prompt(command: &str) {
    println!("\n$ {command}");
}

/// One of kvouch's numbers, rounded, with its thousands set apart. The story can't go on with an unknown one.
pub fn figure(object: &Value, pointer: &str) -> Result<String> {
    let number = object.pointer(pointer).and_then(Value::as_f64);
    let number = number.with_context(|| format!("kvouch gave no {pointer} in {object}"))?.round();
    let mut text = number.abs().to_string();
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    Ok(if number < 0.0 { format!("-{text}") } else { text })
}

/// One of kvouch's texts.
pub fn words<'a>(object: &'a Value, key: &str) -> Result<&'a str> {
    object[key].as_str().with_context(|| format!("kvouch gave no {key} in {object}"))
}
