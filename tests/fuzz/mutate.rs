//! Mutations that keep a file's outer form, so that they reach the code behind the first checks.

use itertools::Itertools;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

/// A small number, or one at the edge of a type or a limit.
fn number(random: &mut StdRng) -> i64 {
    if random.random_bool(0.6) {
        return random.random_range(-2..9);
    }
    let power = 1i64 << [8, 16, 20, 30, 31, 32, 47, 62, 63].choose(random).unwrap();
    power.wrapping_mul(*[1, 1, -1].choose(random).unwrap()).wrapping_sub(random.random_range(0..2))
}

/// Now and then, damage that knows nothing of the form.
pub fn bytes(mut bytes: Vec<u8>, random: &mut StdRng) -> Vec<u8> {
    let at = random.random_range(0..bytes.len().max(1));
    match random.random_range(0..40) {
        0 => bytes.truncate(at),
        1 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte = random.random()),
        _ => {}
    }
    bytes
}

/// For the IR's text and for JSON: other numbers, other words, and lists and lines of other lengths.
pub fn text(text: &str, donor: &str, random: &mut StdRng) -> String {
    let is_word = |c: char| c.is_alphanumeric() || "_.-".contains(c);
    let split = |text: &str| {
        let chars = text.chars().collect_vec();
        chars.chunk_by(|&a, &b| is_word(a) && is_word(b)).map(String::from_iter).collect_vec()
    };
    let (mut tokens, donated) = (split(text), split(donor));
    let is_number = |token: &str| token.parse::<f64>().is_ok();
    for _ in 0..random.random_range(1..3) {
        let kind = random.random_range(0..10);
        let suits = |token: &String| if kind < 5 { is_number(token) } else { token.starts_with(is_word) };
        let Some(&at) = tokens.iter().positions(suits).collect_vec().choose(random) else { break };
        let neighbour = |tokens: &[String], at: usize| tokens.get(at).cloned();
        match kind {
            0 | 1 => tokens[at] = number(random).to_string(),
            // An extent that changes everywhere at once leaves the shapes in agreement.
            2 | 3 => {
                let (old, new) = (tokens[at].clone(), number(random).to_string());
                tokens.iter_mut().filter(|token| **token == old).for_each(|token| token.clone_from(&new));
            }
            4 | 5 => tokens[at] = format!("{0},{0}", tokens[at]),
            6 if neighbour(&tokens, at + 1).is_some_and(|next| next == ",") => drop(tokens.drain(at..at + 2)),
            6 => tokens[at].clear(),
            // A word that follows the same mark, and has the same after it, is likely to be of the same kind.
            _ => {
                let around =
                    |tokens: &[String], at: usize| [at.wrapping_sub(1), at + 1].map(|at| neighbour(tokens, at));
                let source = if kind == 7 { &donated } else { &tokens };
                let alike = (0..source.len()).filter(|&other| around(source, other) == around(&tokens, at));
                let word = alike.collect_vec().choose(random).map(|&other| source[other].clone());
                tokens[at] = word.unwrap_or_default();
            }
        }
    }
    let text = tokens.concat();
    let mut lines = text.split_inclusive('\n').collect_vec();
    let [one, other] = [(); 2].map(|()| random.random_range(0..lines.len().max(1)));
    match random.random_range(0..20) {
        _ if lines.is_empty() => {}
        0 => drop(lines.remove(one)),
        1 => lines.insert(one, lines[other]),
        2 => lines.swap(one, other),
        _ => {}
    }
    lines.concat()
}

/// A protobuf field. Bytes that read as a message are taken for one.
#[derive(Clone)]
enum Field {
    Number(u64, u64),
    Bytes(u64, Vec<u8>),
    Message(u64, Vec<Field>),
}

impl Field {
    fn key(&self) -> u64 {
        let (Self::Number(key, _) | Self::Bytes(key, _) | Self::Message(key, _)) = self;
        *key
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let own = bytes.split_off(..=bytes.iter().take(10).position(|&byte| byte < 0x80)?)?;
    Some(own.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

fn decode(mut bytes: &[u8]) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = varint(&mut bytes).filter(|key| (1..30).contains(&(key >> 3)))?;
        fields.push(match key & 7 {
            0 => Field::Number(key, varint(&mut bytes)?),
            2 => {
                let length = varint(&mut bytes)? as usize;
                let own = bytes.split_off(..length)?;
                let message = decode(own).filter(|fields| !fields.is_empty() && encode(fields) == own);
                message.map_or_else(|| Field::Bytes(key, own.to_vec()), |fields| Field::Message(key, fields))
            }
            5 => Field::Bytes(key, bytes.split_off(..4)?.to_vec()),
            _ => return None,
        });
    }
    Some(fields)
}

fn encode(fields: &[Field]) -> Vec<u8> {
    fn varint(value: u64) -> Vec<u8> {
        if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], varint(value >> 7)].concat() }
    }
    let sized = |bytes: &[u8]| [&varint(bytes.len() as u64), bytes].concat();
    let contents = |field: &Field| match field {
        Field::Number(_, value) => varint(*value),
        Field::Bytes(key, bytes) if key & 7 == 5 => bytes.clone(),
        Field::Bytes(_, bytes) => sized(bytes),
        Field::Message(_, fields) => sized(&encode(fields)),
    };
    fields.iter().flat_map(|field| [varint(field.key()), contents(field)]).collect_vec().concat()
}

/// Every field, with the keys and the places that lead to it.
fn walk(fields: &[Field]) -> Vec<(Vec<u64>, Vec<usize>, &Field)> {
    let mut found = Vec::new();
    for (at, field) in fields.iter().enumerate() {
        found.push((vec![field.key()], vec![at], field));
        if let Field::Message(key, inner) = field {
            let lead = |(keys, places, field)| ([vec![*key], keys].concat(), [vec![at], places].concat(), field);
            found.extend(walk(inner).into_iter().map(lead));
        }
    }
    found
}

/// Changes a number in all the fields that these keys lead to, such as one extent of every input.
fn replace_all(fields: &mut [Field], keys: &[u64], old: u64, new: u64) {
    for field in fields.iter_mut().filter(|field| Some(&field.key()) == keys.first()) {
        match field {
            Field::Number(_, value) if *value == old => *value = new,
            Field::Message(_, inner) => replace_all(inner, &keys[1..], old, new),
            _ => {}
        }
    }
}

/// Other numbers and data, and fields that are dropped, repeated, or taken from the same place in `donor`.
pub fn protobuf(original: &[u8], donor: &[u8], random: &mut StdRng) -> Vec<u8> {
    let (mut fields, donor) = (decode(original).unwrap(), decode(donor).unwrap());
    for _ in 0..random.random_range(1..4) {
        let own = fields.clone();
        // Most fields are names, and most of the checks are on numbers and data.
        let weight = |found: &(_, _, &Field)| match found.2 {
            Field::Bytes(_, data) if data.iter().all(u8::is_ascii_graphic) => 1,
            Field::Message(..) => 1,
            _ => 3,
        };
        let Ok((keys, places, chosen)) = walk(&own).choose_weighted(random, weight).cloned() else { break };
        if let (&Field::Number(_, old), true) = (chosen, random.random_bool(0.4)) {
            replace_all(&mut fields, &keys, old, number(random) as u64);
            continue;
        }
        let alike = walk(if random.random() { &donor } else { &own }).into_iter().filter(|found| found.0 == keys);
        let graft = alike.collect_vec().choose(random).map(|found| found.2.clone());
        let (&at, parents) = places.split_last().unwrap();
        let siblings = parents.iter().fold(&mut fields, |fields, &at| match &mut fields[at] {
            Field::Message(_, inner) => inner,
            _ => unreachable!("only a message has fields"),
        });
        match (random.random_range(0..8), &mut siblings[at], graft) {
            (0, ..) => drop(siblings.remove(at)),
            (1, _, Some(graft)) => siblings.insert(at, graft),
            (2.., Field::Number(_, value), _) => *value = number(random) as u64,
            (2.., Field::Bytes(_, data), _) if data.len() % 4 == 0 && !data.is_ascii() || data.contains(&0) => {
                let number = number(random);
                let float = *[number as f32, f32::NAN, f32::INFINITY].choose(random).unwrap();
                let element = match random.random_range(0..4) {
                    _ if data.len() % 8 == 0 && data.len() < 64 && random.random_bool(0.7) => {
                        number.to_le_bytes().to_vec()
                    }
                    0 => (number as i32).to_le_bytes().to_vec(),
                    _ => float.to_le_bytes().to_vec(),
                };
                let place = random.random_range(0..data.len()) / element.len() * element.len();
                data[place..].iter_mut().zip(element).for_each(|(byte, new)| *byte = new);
            }
            (_, field, Some(graft)) => *field = graft,
            _ => {}
        }
    }
    encode(&fields)
}
