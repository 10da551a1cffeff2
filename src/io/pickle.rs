//! Reads a pickle as data. A call is noted, never made, and one of an unexpected name ends the reading.
//!
//! Containers live in one list and refer to each other by place, so cycles and deep nesting cost nothing here.

use rustc_hash::FxHashMap;

/// Each instruction makes at most one object, so this bounds the memory. A tensor takes about 40.
pub(super) const MAX_INSTRUCTIONS: usize = 1 << 22;
const MAX_STACK: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    None,
    Bool(bool),
    /// The bytes of an integer, lowest first, and whether it is signed.
    Int(&'a [u8], bool),
    Float(f64),
    Text(&'a str),
    /// A class or function, by its place among those that are accepted.
    Global(usize),
    Object(usize),
}

pub(super) enum Object<'a> {
    /// A list or a tuple.
    List(Vec<Value<'a>>),
    /// Keys and values, by turns.
    Dict(Vec<Value<'a>>),
    /// A global, and the tuple of its arguments.
    Call(usize, usize),
    /// The tuple that names something outside the pickle.
    Persistent(usize),
}

pub(super) enum Problem {
    Damaged(&'static str),
    TooLarge,
    /// It holds this, which is not a part of a state dict.
    Foreign(String),
}

pub(super) struct Pickle<'a> {
    pub objects: Vec<Object<'a>>,
    pub root: Value<'a>,
}

struct Machine<'a, 'g> {
    rest: &'a [u8],
    globals: &'g [(&'g str, &'g str)],
    objects: Vec<Object<'a>>,
    stack: Vec<Value<'a>>,
    marks: Vec<usize>,
    memo: FxHashMap<u32, Value<'a>>,
}

type Outcome<T> = Result<T, Problem>;

const TRUNCATED: Problem = Problem::Damaged("it ends too soon");
const MISPLACED: Problem = Problem::Damaged("an instruction finds the wrong operands");

impl Value<'_> {
    pub fn integer(self) -> Option<i128> {
        let Value::Int(bytes, signed) = self else { return None };
        let mut wide = [if signed && bytes.last().is_some_and(|last| *last >= 0x80) { 0xff } else { 0 }; 16];
        wide.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(i128::from_le_bytes(wide))
    }
}

/// `globals` are the modules and names that it may mention, besides `OrderedDict`.
pub(super) fn parse<'a>(bytes: &'a [u8], globals: &[(&str, &str)]) -> Outcome<Pickle<'a>> {
    let (objects, stack, marks, memo) = Default::default();
    let mut machine = Machine { rest: bytes, globals, objects, stack, marks, memo };
    for _ in 0..MAX_INSTRUCTIONS {
        match machine.take(1)?[0] {
            b'.' => return Ok(Pickle { root: machine.pop()?, objects: machine.objects }),
            _ if machine.stack.len() > MAX_STACK => break,
            code => machine.step(code)?,
        }
    }
    Err(Problem::TooLarge)
}

impl<'a> Machine<'a, '_> {
    /// The global that stands for `OrderedDict`.
    const DICT: usize = usize::MAX;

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
            0x8a => Value::Int(self.counted(1)?, true), // LONG1
            b'G' => Value::Float(f64::from_bits(self.number(8)?.swap_bytes())),
            0x8c => Value::Text(text(self.counted(1)?)?),
            b'X' => Value::Text(text(self.counted(4)?)?),
            0x8d => Value::Text(text(self.counted(8)?)?),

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
                self.global(module, name)?
            }
            0x93 => match self.top(2)?[..] {
                [Value::Text(module), Value::Text(name)] => self.global(module, name)?, // STACK_GLOBAL
                _ => return Err(MISPLACED),
            },
            b'R' => match self.top(2)?[..] {
                // REDUCE
                [Value::Global(Self::DICT), Value::Object(arguments)] => match &self.objects[arguments] {
                    Object::List(items) if items.is_empty() => self.make(Object::Dict(Vec::new())),
                    _ => return Err(Problem::Foreign("an OrderedDict with arguments".into())),
                },
                [Value::Global(function), Value::Object(arguments)] => self.make(Object::Call(function, arguments)),
                _ => return Err(MISPLACED),
            },
            // BUILD, which sets attributes. A state dict's are the versions of its modules.
            b'b' => return self.pop().and_then(|_| self.extend(Vec::new(), true)),
            b'Q' => match self.pop()? {
                Value::Object(id) => self.make(Object::Persistent(id)), // BINPERSID
                _ => return Err(MISPLACED),
            },
            _ => return Err(Problem::Foreign(format!("the instruction {code:#04x}"))),
        };
        self.stack.push(value);
        Ok(())
    }

    fn global(&self, module: &str, name: &str) -> Outcome<Value<'a>> {
        match self.globals.iter().position(|&known| known == (module, name)) {
            Some(place) => Ok(Value::Global(place)),
            None if (module, name) == ("collections", "OrderedDict") => Ok(Value::Global(Self::DICT)),
            None => Err(Problem::Foreign(format!("{module:.100}.{name:.100}").escape_debug().to_string())),
        }
    }

    fn make(&mut self, object: Object<'a>) -> Value<'a> {
        self.objects.push(object);
        Value::Object(self.objects.len() - 1)
    }

    /// Adds to the dict or the list on top of the stack.
    fn extend(&mut self, new: Vec<Value<'a>>, is_dict: bool) -> Outcome<()> {
        let Some(&Value::Object(place)) = self.stack.last() else { return Err(MISPLACED) };
        match &mut self.objects[place] {
            Object::Dict(items) if is_dict && new.len().is_multiple_of(2) => items.extend(new),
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
        self.rest.split_off(..count).ok_or(TRUNCATED)
    }

    fn number(&mut self, bytes: usize) -> Outcome<u64> {
        Ok(self.take(bytes)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// The bytes that follow their count, which takes `width` bytes itself.
    fn counted(&mut self, width: usize) -> Outcome<&'a [u8]> {
        let count = self.number(width)?;
        self.take(count.try_into().map_err(|_| TRUNCATED)?)
    }

    fn line(&mut self) -> Outcome<&'a str> {
        let len = self.rest.iter().position(|&byte| byte == b'\n').ok_or(TRUNCATED)?;
        text(&self.take(len + 1)?[..len])
    }
}

fn text(bytes: &[u8]) -> Outcome<&str> {
    str::from_utf8(bytes).map_err(|_| Problem::Damaged("a string is not UTF-8"))
}
