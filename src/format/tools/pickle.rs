//! A pickle, read as plain data. It has no way to name a class or to call anything.

pub mod objects;

use std::io;

use self::objects::{Object, Objects, Value};
use crate::format::limits;
use crate::model::text::grouped;

/// A snapshot has two containers for each event, and as many strings.
pub const MOST_OBJECTS: usize = 1 << 26;
/// Python adds to a container a thousand items at a time.
const DEEPEST_STACK: usize = 1 << 20;

/// A [`Value`] in four bytes. Only texts and containers are put in the memo.
#[derive(Clone, Copy)]
struct Memo(u32);

impl Memo {
    fn of(value: Value) -> Self {
        Self(match value {
            Value::Object(id) => id << 1,
            Value::Text(id) => id << 1 | 1,
            Value::Other | Value::Number(_) => u32::MAX,
        })
    }

    fn value(self) -> Value {
        match self.0 {
            u32::MAX => Value::Other,
            id if id & 1 == 0 => Value::Object(id >> 1),
            id => Value::Text(id >> 1),
        }
    }
}

#[derive(Default)]
pub struct Unpickler {
    pub objects: Objects,
    /// What the pickle holds, once it has ended.
    pub root: Option<Value>,
    stack: Vec<Value>,
    marks: Vec<usize>,
    memo: Vec<Memo>,
}

/// Why an opcode was not carried out.
enum Halt {
    NeedsMore,
    Damaged,
    Refused(String),
}

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], Halt> {
    let (taken, after) = rest.split_first_chunk().ok_or(Halt::NeedsMore)?;
    *rest = after;
    Ok(*taken)
}

/// The bytes after a length of `N` bytes.
fn counted<'a, const N: usize>(rest: &mut &'a [u8]) -> Result<&'a [u8], Halt> {
    let length = take::<N>(rest)?.iter().rev().fold(0_u64, |sum, byte| sum << 8 | u64::from(*byte));
    if length > limits::LINE as u64 {
        return Err(Halt::Refused(format!("a string in it is {}", limits::long_line())));
    }
    rest.split_off(..length as usize).ok_or(Halt::NeedsMore)
}

/// An address can take nine bytes, of which the last is its sign.
fn long(bytes: &[u8]) -> Value {
    let mut whole = [if bytes.last().is_some_and(|last| *last > 127) { 255 } else { 0 }; 8];
    whole.iter_mut().zip(bytes).for_each(|(slot, byte)| *slot = *byte);
    Value::Number(i64::from_le_bytes(whole))
}

impl Unpickler {
    /// Carries out the whole opcodes at the start of `bytes`, and gives their length.
    pub fn feed(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut rest = bytes;
        while self.root.is_none() {
            let mut after = rest;
            match self.step(&mut after) {
                Ok(()) => rest = after,
                Err(Halt::NeedsMore) => break,
                Err(Halt::Damaged) => {
                    return Err(limits::refusal("it is a damaged pickle; save the snapshot again"));
                }
                Err(Halt::Refused(why)) => return Err(limits::refusal(why)),
            }
        }
        if self.stack.len() > DEEPEST_STACK {
            return Err(limits::refusal(limits::deep_nesting()));
        }
        if self.objects.all.len().max(self.memo.len()) > MOST_OBJECTS {
            let most = grouped(MOST_OBJECTS as u64);
            return Err(limits::refusal(format!(
                "it holds more than the limit of {most} objects; record with a lower max_entries"
            )));
        }
        Ok(if self.root.is_some() { bytes.len() } else { bytes.len() - rest.len() })
    }

    #[inline]
    fn step(&mut self, rest: &mut &[u8]) -> Result<(), Halt> {
        let [opcode] = take(rest)?;
        let value = match opcode {
            b'h' => self.recall(take::<1>(rest)?[0].into())?,
            b'j' => self.recall(u32::from_le_bytes(take(rest)?))?,
            b'K' => Value::Number(take::<1>(rest)?[0].into()),
            b'M' => Value::Number(u16::from_le_bytes(take(rest)?).into()),
            b'J' => Value::Number(i32::from_le_bytes(take(rest)?).into()),
            0x8a => long(counted::<1>(rest)?),
            0x8b => long(counted::<4>(rest)?),
            0x8c | b'U' => self.objects.add_text(counted::<1>(rest)?),
            b'X' | b'T' => self.objects.add_text(counted::<4>(rest)?),
            0x8d => self.objects.add_text(counted::<8>(rest)?),
            b'}' => self.objects.add(Object::EmptyDict),
            b']' | b')' | 0x8f => self.objects.add(Object::EmptyList),
            b'N' | 0x88 | 0x89 => Value::Other,
            b'G' => take::<8>(rest).map(|_| Value::Other)?,
            b'C' => counted::<1>(rest).map(|_| Value::Other)?,
            b'B' => counted::<4>(rest).map(|_| Value::Other)?,
            0x8e | 0x96 => counted::<8>(rest).map(|_| Value::Other)?,
            _ => return self.rearrange(opcode, rest),
        };
        self.stack.push(value);
        Ok(())
    }

    /// The opcodes that push no plain value.
    fn rearrange(&mut self, opcode: u8, rest: &mut &[u8]) -> Result<(), Halt> {
        let top = self.stack.len();
        let start = match opcode {
            0x94 => return self.remember(self.memo.len()),
            b'q' => return self.remember(take::<1>(rest)?[0].into()),
            b'r' => return self.remember(u32::from_le_bytes(take(rest)?) as usize),
            b'(' if self.marks.len() == limits::NESTING => return Err(Halt::Refused(limits::deep_nesting())),
            b'(' => {
                self.marks.push(top);
                return Ok(());
            }
            0x80 => return take::<1>(rest).map(drop),
            0x95 => return take::<8>(rest).map(drop),
            b'.' => {
                self.root = Some(self.stack.pop().ok_or(Halt::Damaged)?);
                return Ok(());
            }
            b'e' | b'u' | b't' | 0x90 | 0x91 => self.marks.pop(),
            b'a' | 0x85 => top.checked_sub(1),
            b's' | 0x86 => top.checked_sub(2),
            0x87 => top.checked_sub(3),
            b'c' | b'R' | b'b' | b'i' | b'o' | b'P' | b'Q' | 0x81..=0x84 | 0x92 | 0x93 => {
                return Err(Halt::Refused(
                    "it is a pickle that asks for Python code to be run, which a memory snapshot never does; nothing in it was run".to_owned(),
                ));
            }
            _ => None,
        };
        let start = start.filter(|start| *start <= top).ok_or(Halt::Damaged)?;
        let is_tuple = matches!(opcode, b't' | 0x85..=0x87 | 0x91);
        // Every event has a `pool_id`, and no tuple of numbers is ever read.
        if is_tuple && top > start && self.stack[start..].iter().all(|item| matches!(item, Value::Number(_)))
        {
            self.stack.truncate(start);
            self.stack.push(Value::Other);
            return Ok(());
        }
        let target = if is_tuple {
            Some(self.objects.add(Object::EmptyList))
        } else {
            self.stack[..start].last().copied()
        };
        let (target, items) = (target.ok_or(Halt::Damaged)?, &self.stack[start..]);
        let is_done = if matches!(opcode, b'u' | b's') {
            self.objects.set_items(target, items)
        } else {
            self.objects.append(target, items)
        };
        self.stack.truncate(start);
        self.stack.extend(is_tuple.then_some(target));
        is_done.then_some(()).ok_or(Halt::Damaged)
    }

    fn recall(&self, place: u32) -> Result<Value, Halt> {
        self.memo.get(place as usize).map(|memo| memo.value()).ok_or(Halt::Damaged)
    }

    /// Python numbers its memo in order.
    fn remember(&mut self, place: usize) -> Result<(), Halt> {
        let value = Memo::of(*self.stack.last().ok_or(Halt::Damaged)?);
        match place.checked_sub(self.memo.len()) {
            None => self.memo[place] = value,
            Some(gap @ 0..=1) => self.memo.extend(std::iter::repeat_n(value, gap + 1)),
            Some(_) => return Err(Halt::Damaged),
        }
        Ok(())
    }
}
