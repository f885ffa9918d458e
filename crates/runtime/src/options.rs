//! How a model is compiled, and which input shapes it accepts.

use rtvm_ir::{Bindings, Graph};
use serde::{Deserialize, Serialize};

use crate::{Error, Hardware, Result, Shapes, shapes};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// A name that [`Hardware::resolve`](crate::Hardware::resolve) knows.
    pub target: String,
    /// `None` is all the cores that the process may use.
    pub threads: Option<usize>,
    pub passes: rtvm_passes::Options,
    /// The input shapes to plan and tune for. Other shapes run too, where the model leaves them open.
    pub shapes: Shapes,
    /// The least extents that inputs may have. An input that is not named has no such bound.
    pub min_shapes: Shapes,
    pub max_shapes: Shapes,
    /// The most that [`workspace_bytes`](crate::workspace_bytes) may be for any kernel.
    pub workspace: Option<usize>,
    /// Another machine's hardware, in place of what `target` stands for here. A module does not keep it.
    #[serde(skip)]
    pub elsewhere: Option<Hardware>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: "cpu".to_owned(),
            threads: None,
            passes: Default::default(),
            shapes: Shapes::new(),
            min_shapes: Shapes::new(),
            max_shapes: Shapes::new(),
            workspace: None,
            elsewhere: None,
        }
    }
}

impl Options {
    pub(crate) fn hardware(&self) -> Result<Hardware> {
        match &self.elsewhere {
            Some(hardware) => hardware.adopted(self.threads),
            None => Hardware::resolve(&self.target, self.threads),
        }
    }

    /// Compiles for another machine's hardware. A module then runs there with the threads that it was planned for.
    pub fn aim_at(&mut self, hardware: Hardware) {
        self.target.clone_from(&hardware.name);
        self.threads = Some(hardware.host_threads);
        self.elsewhere = Some(hardware);
    }

    /// Checks that the shapes suit the graph and each other.
    pub(crate) fn check(&self, graph: &Graph) -> Result<()> {
        self.passes.check()?;
        for (flag, bound) in [("--min-shapes", &self.min_shapes), ("--max-shapes", &self.max_shapes)] {
            // Each is checked by itself, since a bound on one input says nothing of another.
            for (name, shape) in bound {
                match shapes::bind(graph, &[(name.clone(), shape.clone())].into()) {
                    Ok(_) | Err(Error::OpenExtent { .. }) => self.check_range(name, shape),
                    Err(error) => Err(error),
                }
                .map_err(|error| Error::Invalid(format!("{flag}: {error}")))?;
            }
        }
        self.shapes.iter().try_for_each(|(name, shape)| self.check_range(name, shape))?;
        match self.bind(graph, &Shapes::new()) {
            Err(error) if !error.awaits_inputs() => Err(error),
            _ => Ok(()),
        }
    }

    /// The values of the symbols for `given`, or with none given for the shapes to tune for. An open batch is as near to
    /// 1 as the range allows.
    pub(crate) fn bind(&self, graph: &Graph, given: &Shapes) -> Result<Bindings> {
        let given = if given.is_empty() { &self.shapes } else { given };
        let mut bindings = shapes::bind(graph, given)?;
        let inputs = graph.inputs.iter().map(|&input| graph.value(input));
        let is_given = |symbol: &str| {
            let mut extents = inputs.clone().filter(|input| given.contains_key(&input.name)).flat_map(|x| &x.ty.shape);
            extents.any(|extent| extent.as_symbol() == Some(symbol))
        };
        for input in inputs.clone() {
            let batch = input.ty.shape.first().and_then(|dim| dim.as_symbol()).filter(|batch| !is_given(batch));
            if let (Some(batch), Some(least)) = (batch, self.min_shapes.get(&input.name)) {
                bindings.entry(batch.to_owned()).and_modify(|extent| *extent = least[0].max(*extent));
            }
        }
        shapes::under(graph, &bindings)?.iter().try_for_each(|(name, shape)| self.check_range(name, shape))?;
        Ok(bindings)
    }

    /// The shapes are in the order of the graph's inputs.
    pub(crate) fn check_ranges<'a>(&self, graph: &Graph, shapes: impl Iterator<Item = &'a [usize]>) -> Result<()> {
        graph
            .inputs
            .iter()
            .zip(shapes)
            .try_for_each(|(&input, shape)| self.check_range(&graph.value(input).name, shape))
    }

    /// A shape of the wrong rank passes, and is refused for that elsewhere.
    fn check_range(&self, name: &str, shape: &[usize]) -> Result<()> {
        let [least, most] = [&self.min_shapes, &self.max_shapes].map(|bound| bound.get(name));
        let crosses = |bound: Option<&Vec<usize>>, beyond: fn(&usize, &usize) -> bool| {
            bound.is_some_and(|bound| bound.len() == shape.len() && shape.iter().zip(bound).any(|(a, b)| beyond(a, b)))
        };
        if !crosses(least, usize::lt) && !crosses(most, usize::gt) {
            return Ok(());
        }
        let text = |shape: &[usize]| shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
        let ends = [("from", least), ("up to", most)].into_iter();
        let range: Vec<_> = ends.filter_map(|(word, bound)| Some(format!("{word} {}", text(bound?)))).collect();
        let problem = format!(
            "the shape {} is outside the declared range, {}; --min-shapes and --max-shapes set it",
            text(shape),
            range.join(" ")
        );
        Err(Error::Input { name: name.to_owned(), problem })
    }
}
