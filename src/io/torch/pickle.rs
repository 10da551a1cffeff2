//! Reads a pickle as data. A call is noted and never made, whatever it names.
//!
//! Containers live in one list and refer to each other by place, so cycles and deep nesting cost nothing here.

use rustc_hash::FxHashMap;

/// Each instruction makes at most one object, so this bounds the memory. A tensor takes about 40.
pub(super) const MAX_INSTRUCTIONS: usize = 1 << 24;
const MAX_STACK: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    None,
    Bool(bool),
    /// The bytes of an integer, lowest first, and whether it is signed.
    Int(&'a [u8], bool),
    Float(f64),
    Text(&'a str),
    /// Bytes, a string that is not UTF-8, or an integer of more than 128 bits.
    Bytes,
    /// A class or function, by its place among the pickle's.
    Global(usize),
    Object(usize),
}

pub(super) enum Object<'a> {
    /// A list or a tuple.
    List(Vec<Value<'a>>),
    /// Keys and values, by turns.
    Dict(Vec<Value<'a>>),
    Call(Box<Call<'a>>),
    /// What names something outside the pickle.
    Persistent(Value<'a>),
    /// Its members are not kept.
    Set,
}

/// A call or a new instance. Its attributes are not kept.
pub(super) struct Call<'a> {
    pub function: Value<'a>,
    pub arguments: Value<'a>,
    /// The keys and values that it has been given since, by turns.
    pub items: Vec<Value<'a>>,
}

pub(super) enum Problem {
    Truncated,
    Damaged(&'static str),
    TooLarge,
    Unknown(u8),
}

pub(super) struct Pickle<'a> {
    pub objects: Vec<Object<'a>>,
    /// Each with its module.
    globals: Vec<(&'a str, &'a str)>,
    pub root: Value<'a>,
}

struct Machine<'a> {
    rest: &'a [u8],
    globals: Vec<(&'a str, &'a str)>,
    objects: Vec<Object<'a>>,
    stack: Vec<Value<'a>>,
    marks: Vec<usize>,
    memo: FxHashMap<u32, Value<'a>>,
}

type Outcome<T> = Result<T, Problem>;

const MISPLACED: Problem = Problem::Damaged("an instruction finds the wrong operands");

impl Value<'_> {
    pub fn integer(self) -> Option<i128> {
        let Value::Int(bytes, signed) = self else { return None };
        let mut wide = [if signed && bytes.last().is_some_and(|last| *last >= 0x80) { 0xff } else { 0 }; 16];
        wide.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(i128::from_le_bytes(wide))
    }

    /// Whether it is a number, a string or `None`.
    pub fn is_plain(&self) -> bool {
        !matches!(self, Value::Bytes | Value::Global(_) | Value::Object(_))
    }

    /// A plain value as text, unless it is a string of more than `room` bytes.
    pub fn spell(self, room: usize) -> Option<String> {
        match self {
            Value::None => Some("None".into()),
            Value::Bool(value) => Some(value.to_string()),
            Value::Int(..) => self.integer().map(|value| value.to_string()),
            Value::Float(value) => Some(format!("{value:?}")),
            Value::Text(text) => (text.len() <= room).then(|| text.into()),
            Value::Bytes | Value::Global(_) | Value::Object(_) => None,
        }
    }
}

impl<'a> Pickle<'a> {
    pub fn object(&self, value: Value<'a>) -> Option<&Object<'a>> {
        if let Value::Object(place) = value { self.objects.get(place) } else { None }
    }

    pub fn list(&self, value: Value<'a>) -> Option<&[Value<'a>]> {
        if let Object::List(items) = self.object(value)? { Some(items) } else { None }
    }

    /// The module and the name of a class or a function.
    pub fn global(&self, value: Value<'a>) -> Option<(&'a str, &'a str)> {
        if let Value::Global(place) = value { self.globals.get(place).copied() } else { None }
    }

    /// The function and the arguments of a call.
    pub fn call(&self, value: Value<'a>) -> Option<(Value<'a>, &[Value<'a>])> {
        let Object::Call(call) = self.object(value)? else { return None };
        Some((call.function, self.list(call.arguments)?))
    }
}

/// Reads the pickle that `bytes` start with, and moves them past it.
pub(super) fn parse<'a>(bytes: &mut &'a [u8]) -> Outcome<Pickle<'a>> {
    let (globals, objects, stack, marks, memo) = Default::default();
    let mut machine = Machine { rest: bytes, globals, objects, stack, marks, memo };
    for _ in 0..MAX_INSTRUCTIONS {
        match machine.take(1)?[0] {
            b'.' => {
                *bytes = machine.rest;
                return Ok(Pickle { root: machine.pop()?, objects: machine.objects, globals: machine.globals });
            }
            _ if machine.stack.len() > MAX_STACK => break,
            code => machine.step(code)?,
        }
    }
    Err(Problem::TooLarge)
}

impl<'a> Machine<'a> {
    /// The comments give Python's names for the instructions.
    fn step(&mut self, code: u8) -> Outcome<()> {
        let value = match code {
            0x80 => return self.take(1).map(drop), // PROTO
            0x95 => return self.take(8).map(drop), // FRAME
            b'(' => {
                self.marks.push(self.stack.len());
                return Ok(());
            }

            b'N' => Value::None,
            0x88 | 0x89 => Value::Bool(code == 0x88),
            b'K' => Value::Int(self.take(1)?, false),
            b'M' => Value::Int(self.take(2)?, false),
            b'J' => Value::Int(self.take(4)?, true),
            0x8a | 0x8b => match self.counted(if code == 0x8a { 1 } else { 4 })? {
                bytes if bytes.len() <= 16 => Value::Int(bytes, true), // LONG1, LONG4
                _ => Value::Bytes,
            },
            b'G' => Value::Float(f64::from_bits(self.number(8)?.swap_bytes())),
            // Python 2 has the second of each pair.
            0x8c | b'U' => text(self.counted(1)?),
            b'X' | b'T' => text(self.counted(4)?),
            0x8d => text(self.counted(8)?),
            b'C' => self.counted(1).map(|_| Value::Bytes)?,
            b'B' => self.counted(4).map(|_| Value::Bytes)?,
            0x8e | 0x96 => self.counted(8).map(|_| Value::Bytes)?, // BINBYTES8, BYTEARRAY8
            // Python 2 writes an integer of 64 bits in decimal. It is of no use here.
            b'I' | b'L' => self.line().map(|_| Value::Bytes)?,

            b'0' => return self.pop().map(drop),                    // POP
            b'1' => return self.marked().map(drop),                 // POP_MARK
            0x8f => self.make(Object::Set),                         // EMPTY_SET
            0x90 => return self.marked().map(drop),                 // ADDITEMS
            0x91 => self.marked().map(|_| self.make(Object::Set))?, // FROZENSET
            b']' | b')' => self.make(Object::List(Vec::new())),
            b'}' => self.make(Object::Dict(Vec::new())),
            b't' => self.marked().map(|items| self.make(Object::List(items)))?,
            0x85..=0x87 => self.top(usize::from(code) - 0x84).map(|items| self.make(Object::List(items)))?, // TUPLE1 to 3
            b'a' => return self.top(1).and_then(|items| self.extend(items, false)),                         // APPEND
            b'e' => return self.marked().and_then(|items| self.extend(items, false)),                       // APPENDS
            b's' => return self.top(2).and_then(|items| self.extend(items, true)),                          // SETITEM
            b'u' => return self.marked().and_then(|items| self.extend(items, true)),                        // SETITEMS

            b'q' | b'r' | 0x94 => {
                // BINPUT, LONG_BINPUT, MEMOIZE
                let place =
                    if code == 0x94 { self.memo.len() as u64 } else { self.number(if code == b'q' { 1 } else { 4 })? };
                self.memo.insert(place as u32, *self.stack.last().ok_or(MISPLACED)?);
                return Ok(());
            }
            b'h' | b'j' => {
                // BINGET, LONG_BINGET
                let place = self.number(if code == b'h' { 1 } else { 4 })? as u32;
                *self.memo.get(&place).ok_or(Problem::Damaged("it refers to a value that it never stored"))?
            }

            b'c' => {
                let (module, name) = (self.line()?, self.line()?);
                self.global(module, name)
            }
            0x93 => match self.top(2)?[..] {
                [Value::Text(module), Value::Text(name)] => self.global(module, name), // STACK_GLOBAL
                _ => return Err(MISPLACED),
            },
            b'R' | 0x81 => self.top(2).map(|parts| self.call(parts[0], parts[1]))?, // REDUCE, NEWOBJ
            0x92 => self.top(3).map(|parts| self.call(parts[0], parts[1]))?,        // NEWOBJ_EX
            // OBJ, for Python 2's old classes.
            b'o' => self.marked()?.first().map(|&class| self.call(class, Value::None)).ok_or(MISPLACED)?,
            // BUILD, which sets attributes. A state dict's are the versions of its modules.
            b'b' => return self.pop().map(drop),
            b'Q' => self.pop().map(|id| self.make(Object::Persistent(id)))?, // BINPERSID
            _ => return Err(Problem::Unknown(code)),
        };
        self.stack.push(value);
        Ok(())
    }

    fn global(&mut self, module: &'a str, name: &'a str) -> Value<'a> {
        self.globals.push((module, name));
        Value::Global(self.globals.len() - 1)
    }

    fn call(&mut self, function: Value<'a>, arguments: Value<'a>) -> Value<'a> {
        self.make(Object::Call(Box::new(Call { function, arguments, items: Vec::new() })))
    }

    fn make(&mut self, object: Object<'a>) -> Value<'a> {
        self.objects.push(object);
        Value::Object(self.objects.len() - 1)
    }

    /// Adds to the dict or the list on top of the stack.
    fn extend(&mut self, new: Vec<Value<'a>>, is_dict: bool) -> Outcome<()> {
        let Some(&Value::Object(place)) = self.stack.last() else { return Err(MISPLACED) };
        match &mut self.objects[place] {
            _ if is_dict && !new.len().is_multiple_of(2) => return Err(MISPLACED),
            Object::Call(call) => call.items.extend(new.into_iter().filter(|_| is_dict)),
            Object::Dict(items) if is_dict => items.extend(new),
            Object::List(items) if !is_dict => items.extend(new),
            _ => return Err(MISPLACED),
        }
        Ok(())
    }

    fn pop(&mut self) -> Outcome<Value<'a>> {
        self.stack.pop().ok_or(MISPLACED)
    }

    fn top(&mut self, count: usize) -> Outcome<Vec<Value<'a>>> {
        Ok(self.stack.drain(self.stack.len().checked_sub(count).ok_or(MISPLACED)?..).collect())
    }

    /// What has been pushed since the last mark.
    fn marked(&mut self) -> Outcome<Vec<Value<'a>>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.top(count.ok_or(MISPLACED)?)
    }

    fn take(&mut self, count: usize) -> Outcome<&'a [u8]> {
        self.rest.split_off(..count).ok_or(Problem::Truncated)
    }

    fn number(&mut self, bytes: usize) -> Outcome<u64> {
        Ok(self.take(bytes)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// The bytes that follow their count, which takes `width` bytes itself.
    fn counted(&mut self, width: usize) -> Outcome<&'a [u8]> {
        let count = self.number(width)?;
        self.take(count.try_into().map_err(|_| Problem::Truncated)?)
    }

    fn line(&mut self) -> Outcome<&'a str> {
        let len = self.rest.iter().position(|&byte| byte == b'\n').ok_or(Problem::Truncated)?;
        str::from_utf8(&self.take(len + 1)?[..len]).map_err(|_| Problem::Damaged("a name is not UTF-8"))
    }
}

fn text(bytes: &[u8]) -> Value<'_> {
    str::from_utf8(bytes).map_or(Value::Bytes, Value::Text)
}
