//! Knobs: the numbers that make up a schedule, and the values that each may take.

/// In a start for the default schedule, the greatest value of any knob.
pub(crate) const MOST: usize = 1 << 40;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Knob {
    pub name: &'static str,
    /// Ascending, so that neighbours are alike.
    pub values: Vec<i64>,
}

impl Knob {
    pub(crate) fn new(name: &'static str, values: impl IntoIterator<Item = usize>) -> Knob {
        let mut values: Vec<i64> = values.into_iter().map(|value| value as i64).collect();
        values.sort_unstable();
        values.dedup();
        Knob { name, values }
    }

    pub(crate) fn nearest(&self, wanted: usize) -> usize {
        let nearest = self.values.iter().min_by_key(|value| value.abs_diff(wanted as i64));
        *nearest.expect("a knob has a value") as usize
    }

    /// The greatest value that does not exceed the wanted one, or else the least.
    pub(crate) fn at_most(&self, wanted: Option<usize>) -> usize {
        *self.values.iter().rfind(|&&value| Some(value as usize) <= wanted).unwrap_or(&self.values[0]) as usize
    }
}

/// A type that a knob's values have in a template. Schedules hold them as numbers.
pub(crate) trait Value: Copy {
    fn of(number: usize) -> Self;

    fn number(self) -> usize;
}

impl Value for usize {
    fn of(number: usize) -> usize {
        number
    }

    fn number(self) -> usize {
        self
    }
}

impl Value for bool {
    fn of(number: usize) -> bool {
        number == 1
    }

    fn number(self) -> usize {
        self.into()
    }
}

/// Declares a template's knobs as the fields of a struct, and beside it `Choices`, with a list of values in each field.
/// Tuning records and modules hold the fields' names.
macro_rules! knobs {
    ($(#[$doc:meta])* struct $setting:ident { $($(#[$knob_doc:meta])* $knob:ident: $ty:ty,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        struct $setting {
            $($(#[$knob_doc])* $knob: $ty,)+
        }

        impl $setting {
            /// Reads the first of the numbers.
            fn of(numbers: &[usize]) -> Self {
                let &[$($knob,)+ ..] = numbers else { unreachable!("there is a number for each knob") };
                Self { $($knob: $crate::knob::Value::of($knob),)+ }
            }

            fn numbers(self) -> Vec<usize> {
                vec![$($crate::knob::Value::number(self.$knob),)+]
            }
        }

        struct Choices {
            $($knob: Vec<$ty>,)+
        }

        impl Choices {
            fn knobs(self) -> Vec<$crate::Knob> {
                vec![$($crate::Knob::new(stringify!($knob), self.$knob.into_iter().map($crate::knob::Value::number)),)+]
            }
        }
    };
}
pub(crate) use knobs;

/// The values of a switch, which can be on only if it `applies`.
pub(crate) fn switch(applies: bool) -> Vec<bool> {
    vec![false, applies]
}

pub(crate) fn divisors(number: usize) -> impl Iterator<Item = usize> {
    (1..=number.isqrt()).filter(move |low| number.is_multiple_of(*low)).flat_map(move |low| [low, number / low])
}

/// Sizes that cut `extent` into nearly equal pieces, from one piece to `extent` of them, ever more sparsely.
pub(crate) fn piece_sizes(extent: usize) -> impl Iterator<Item = usize> {
    let counts = (0..usize::BITS - 3).flat_map(|shift| [1, 3, 7].map(|odd| odd << shift));
    counts.filter(move |&count| count < extent).map(move |count| extent.div_ceil(count)).chain([1])
}
