//! Rewrites a shader's float arithmetic as a compiler with fast math may, which no adapter here does by itself.
//!
//! | written | computed |
//! |---|---|
//! | `(a ± b) ± c` | `a ± (b ± c)`, and the reverse |
//! | `(a ± b) * c`, `(a ± b) / c` | `a * c ± b * c`, `a / c ± b / c` |
//! | `a * s * b * s` | `s * s * a * b` |
//! | `exp(a - b)` | `exp(a) / exp(b)` |
//!
//! It looks through `let`, and through the functions that are plain arithmetic on finite values, such as `ieee_add`,
//! unless they call `opaque`. It reads the shaders as they are formatted, with spaces around binary operators.

use std::collections::HashMap;
use std::ops::Range;

use wgpu::naga;

/// Binary operators, from the loosest to the tightest.
const LEVELS: [&[&str]; 4] = [
    &[" || ", " && ", " | ", " ^ ", " & "],
    &[" == ", " != ", " <= ", " >= ", " < ", " > ", " << ", " >> "],
    &[" + ", " - "],
    &[" * ", " / ", " % "],
];
/// What stands before a statement's value.
const STARTS: [&str; 10] = [" = ", " += ", " -= ", " *= ", " /= ", " %= ", " |= ", " &= ", " ^= ", "return "];
/// Each of these is the sum of its arguments' bits, or with true their difference.
const SUMS: [(&str, bool); 4] =
    [("ieee_add", false), ("ieee_sub", true), ("f32_Add", false), ("f32_Sub", true)];

#[derive(Clone, PartialEq)]
enum Expression {
    Text(String),
    /// A function, its arguments, and the swizzle after it.
    Call(String, Vec<Expression>, String),
    Float(Box<Expression>, char, Box<Expression>),
    /// A float that was multiplied out. It is taken for done, which keeps polynomials small.
    Done(Box<Expression>),
}
use Expression::{Call, Done, Float, Text};

impl std::fmt::Display for Expression {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Text(text) => write!(f, "{text}"),
            Call(name, arguments, swizzle) => {
                let arguments: Vec<_> = arguments.iter().map(Self::to_string).collect();
                write!(f, "{name}({}){swizzle}", arguments.join(", "))
            }
            Float(a, op, b) => write!(f, "({a} {op} {b})"),
            Done(inner) => write!(f, "{inner}"),
        }
    }
}

fn float(a: &Expression, op: char, b: &Expression) -> Expression {
    Float(a.clone().into(), op, b.clone().into())
}

fn call<const N: usize>(name: &str, arguments: [&Expression; N]) -> Expression {
    Call(name.into(), arguments.map(Clone::clone).into(), String::new())
}

/// The shader with its arithmetic regrouped.
pub fn regroup(source: &str) -> String {
    let mut pass = Pass { source, operations: operations(source), lets: HashMap::new() };
    source.split_inclusive([';', '{', '}']).map(|statement| pass.statement(statement)).collect()
}

/// The shader as it would be without `opaque`.
pub fn transparent(source: &str) -> String {
    source.replace("fn opaque", "fn unused").replace("opaque_floats(", "(").replace("opaque(", "(")
}

/// The shader on a GPU that has no infinite or NaN floats: such bits turn into 3 when they are taken as a float.
pub fn without_special_floats(source: &str) -> String {
    source.replace("bitcast<vec4f>(", "finite_quad(").replace("bitcast<f32>(", "finite_one(")
        + "fn finite_quad(bits: vec4u) -> vec4f { return select(vec4f(3.0), bitcast<vec4f>(bits), is_finite(bits)); }
           fn finite_one(bits: u32) -> f32 { return finite_quad(vec4u(bits)).x; }"
}

/// Where each binary operation stands, and whether it gives floats.
fn operations(source: &str) -> Vec<(Range<usize>, bool)> {
    use naga::valid::{Capabilities, ValidationFlags, Validator};
    let module = naga::front::wgsl::parse_str(source).unwrap();
    let info = Validator::new(ValidationFlags::empty(), Capabilities::all()).validate(&module).unwrap();
    let functions = module.functions.iter().map(|(handle, function)| (function, &info[handle]));
    let mut all = Vec::new();
    for (function, info) in functions.chain([(&module.entry_points[0].function, info.get_entry_point(0))]) {
        for (handle, expression) in function.expressions.iter() {
            if matches!(expression, naga::Expression::Binary { .. }) {
                let kind = info[handle].ty.inner_with(&module.types).scalar_kind();
                let span = function.expressions.get_span(handle).to_range();
                all.extend(span.map(|span| (span, kind == Some(naga::ScalarKind::Float))));
            }
        }
    }
    all
}

/// The places in `text` that lie outside all brackets. `None` if its brackets do not match.
fn outside_brackets(text: &str) -> Option<Vec<usize>> {
    let (mut depth, mut places) = (0_u32, Vec::new());
    for (at, letter) in text.char_indices() {
        match letter {
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.checked_sub(1)?,
            _ if depth == 0 => places.push(at),
            _ => {}
        }
    }
    (depth == 0).then_some(places)
}

/// The last of `separators` outside all brackets, and its place.
fn last<'a>(text: &str, separators: &[&'a str]) -> Option<(usize, &'a str)> {
    let found =
        |at: usize| Some((at, *separators.iter().find(|separator| text[at..].starts_with(*separator))?));
    outside_brackets(text)?.into_iter().rev().find_map(found)
}

struct Pass<'a> {
    source: &'a str,
    operations: Vec<(Range<usize>, bool)>,
    /// The current function's named values.
    lets: HashMap<String, Expression>,
}

impl Pass<'_> {
    /// `text` is a part of the source, here and below.
    fn statement(&mut self, text: &str) -> String {
        if text.split_whitespace().any(|word| word == "fn") {
            self.lets.clear();
        }
        let body = text.strip_suffix(';').filter(|body| outside_brackets(body).is_some());
        let Some(body) = body.map(str::trim).filter(|body| !body.starts_with("const ")) else {
            return text.into();
        };
        let (start, value) = match last(body, &STARTS) {
            Some((at, sign)) => body.split_at(at + sign.len()),
            None => ("", body),
        };
        let expression = self.parse(value);
        match start.split_whitespace().collect::<Vec<_>>()[..] {
            ["let", name, "="] => _ = self.lets.insert(name.into(), expression.clone()),
            [name, sign @ ("+=" | "-=")] if matches!(expression, Float(..) | Done(_)) => {
                let sum = self.arithmetic(Text(name.into()), sign.chars().next().unwrap(), expression);
                return format!("\n{name} = {sum};");
            }
            _ => {}
        }
        format!("\n{start}{expression};")
    }

    fn parse(&self, text: &str) -> Expression {
        let text = text.trim();
        if let Some((at, op)) = LEVELS.iter().find_map(|level| last(text, level)) {
            let [a, b] = [&text[..at], &text[at + op.len()..]].map(|side| self.parse(side));
            let place = text.as_ptr().addr() - self.source.as_ptr().addr() + at + 1;
            let around = self.operations.iter().filter(|(span, _)| span.contains(&place));
            return match around.min_by_key(|(span, _)| span.len()) {
                Some((_, true)) if op.len() == 3 => self.arithmetic(a, op.trim().chars().next().unwrap(), b),
                _ => Text(format!("({a}{op}{b})")),
            };
        }
        let Some((open, close)) = text.find('(').zip(text.rfind(')')) else { return Text(text.into()) };
        let (name, mut inside, swizzle) = (&text[..open], &text[open + 1..close], &text[close + 1..]);
        if outside_brackets(inside).is_none() || outside_brackets(name).is_none() {
            return Text(text.into());
        }
        let mut arguments = Vec::new();
        while !inside.trim().is_empty() {
            let comma = last(inside, &[","]).map(|(at, _)| at);
            let argument = &inside[comma.map_or(0, |at| at + 1)..];
            if !argument.trim().is_empty() {
                arguments.insert(0, self.parse(argument));
            }
            inside = &inside[..comma.unwrap_or(0)];
        }
        match (name, &arguments[..], swizzle) {
            ("", [only], "") => only.clone(),
            ("exp" | "exp2", [Float(a, '-', b)], "") => {
                Done(float(&call(name, [a]), '/', &call(name, [b])).into())
            }
            _ => {
                let plain = Call(name.into(), arguments, swizzle.into());
                self.sum_of_sum(&plain).unwrap_or(plain)
            }
        }
    }

    /// `a op b`, regrouped.
    fn arithmetic(&self, a: Expression, op: char, b: Expression) -> Expression {
        let sign = |first: char, second: char| if first == second { '+' } else { '-' };
        let undone = |x: &Expression| if let Done(inner) = x { (**inner).clone() } else { x.clone() };
        match (&a, op, &b) {
            (Float(x, inner @ ('+' | '-'), y), '+' | '-', _) => {
                float(x, *inner, &float(y, sign(*inner, op), &b))
            }
            (_, '+' | '-', _) => match undone(&b) {
                Float(x, inner @ ('+' | '-'), y) => float(&float(&a, op, &x), sign(op, inner), &y),
                _ => float(&a, op, &b),
            },
            (Float(x, inner @ ('+' | '-'), y), '*' | '/', _) => {
                Done(float(&product(x, op, &b), *inner, &product(y, op, &b)).into())
            }
            (_, '*', Float(x, inner @ ('+' | '-'), y)) => {
                Done(float(&float(&a, op, x), *inner, &float(&a, op, y)).into())
            }
            (_, '*', _) => product(&a, op, &b),
            _ => float(&a, op, &b),
        }
    }

    /// Whether a compiler can see what the function `name` gives.
    fn sees_through(&self, name: &str) -> bool {
        let (_, function) = self.source.split_once(&format!("fn {name}(")).unwrap();
        !function.split("\nfn ").next().unwrap().contains("opaque(")
    }

    /// The operands of a sum of bits that the compiler can see, and whether it is a difference.
    fn as_sum<'a>(&'a self, expression: &'a Expression) -> Option<(&'a Expression, bool, &'a Expression)> {
        match expression {
            Text(name) => self.as_sum(self.lets.get(name).filter(|value| *value != expression)?),
            Call(name, arguments, _) => match (name.as_str(), &arguments[..]) {
                ("widen" | "narrow", [Text(dtype), value, ..])
                    if dtype == "F32" && self.sees_through(name) =>
                {
                    self.as_sum(value)
                }
                (_, [a, b]) => Some((a, SUMS.iter().find(|sum| sum.0 == name)?.1, b)),
                _ => None,
            },
            _ => None,
        }
    }

    /// `(a ± b) ± c` on bits, as `a ± (b ± c)`.
    fn sum_of_sum(&self, expression: &Expression) -> Option<Expression> {
        matches!(expression, Call(name, ..) if SUMS.iter().any(|sum| sum.0 == name)).then_some(())?;
        let (first, outer, c) = self.as_sum(expression)?;
        let (a, inner, b) = self.as_sum(first).filter(|_| self.sees_through("ieee_add"))?;
        let name = |is_difference: bool| SUMS[usize::from(is_difference)].0;
        Some(call(name(inner), [a, &call(name(inner != outer), [b, c])]))
    }
}

/// `a op b`, with the factors that occur most often multiplied first.
fn product(a: &Expression, op: char, b: &Expression) -> Expression {
    fn factors(expression: &Expression, op: char, into: &mut Vec<(char, Expression)>) {
        match expression {
            Float(a, inner @ ('*' | '/'), b) if op == '*' => {
                factors(a, '*', into);
                factors(b, *inner, into);
            }
            _ => into.push((op, expression.clone())),
        }
    }
    let mut all = Vec::new();
    factors(&float(a, op, b), '*', &mut all);
    let counted = all.clone();
    all.sort_by_key(|factor| {
        (factor.0, std::cmp::Reverse(counted.iter().filter(|other| *other == factor).count()))
    });
    all[1..].iter().fold(all[0].1.clone(), |so_far, (op, factor)| float(&so_far, *op, factor))
}
