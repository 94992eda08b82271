//! Finds each of an adapter's tensors its place in a model.

use std::collections::BTreeMap;

use super::names::{HEAD, LINEAR_FACTORS, NESTED, PREFIX, current, is_embedding, is_named, nested};
use super::read::{AdapterFiles, Factor};
use super::settings::Trainer;
use super::{Adapter, Frozen, Module};
use crate::base::{Error, Result};
use crate::layers::Factors;

/// What an adapter may change in a model.
pub(crate) struct Places {
    /// The linear modules of its layers.
    pub modules: Vec<Module>,
    /// The embedding, whose shape the output layer has too.
    pub embedding: Module,
    /// Whether those two are one matrix.
    pub tied: bool,
    /// The weights of its norms, by their names in the checkpoint.
    pub norms: Vec<String>,
    /// The starts of the names of what is for other inputs than text.
    pub unused: &'static [&'static str],
}

impl Places {
    fn is_unused(&self, name: &str) -> bool {
        self.unused.iter().any(|start| name.starts_with(start))
    }
}

impl AdapterFiles {
    /// The adapter for a model with these `places`. Every tensor has to find one.
    pub fn fit(mut self, places: &Places) -> Result<Adapter> {
        if current(&places.embedding.name).starts_with(NESTED)
            && !self.factors.keys().any(|name| name.starts_with(NESTED))
        {
            self.factors =
                self.factors.into_iter().map(|(name, pair)| (nested(&name).unwrap_or(name), pair)).collect();
        }
        let replaced = self.replacements(places)?;
        let embedding = Module { rows: self.vocabulary(places, &replaced)?, ..places.embedding.clone() };
        let head = Module { name: HEAD.into(), ..embedding.clone() };

        let mut factors = BTreeMap::new();
        for module in &places.modules {
            self.check_targeted(module)?;
            factors.extend(self.take(module)?.map(|found| (module.name.clone(), found)));
        }
        let mut frozen = BTreeMap::new();
        frozen.extend(self.take(&head)?.map(|found| (HEAD.to_owned(), found)));
        if is_embedding(&current(&embedding.name))
            && let Some(found) = self.take(&embedding)?
        {
            // mlx-lm's tied output layer is its embedding, adapter and all. PEFT's is the bare matrix.
            if places.tied && self.settings.trainer == Trainer::Mlx {
                frozen.insert(HEAD.to_owned(), found.clone());
            }
            frozen.insert(current(&embedding.name), found);
        }
        if self.weights.entries().next().is_none() {
            return Err(Error::format(self.weights.name(), "it has no tensors"));
        }
        let changes_text = !factors.is_empty() || !frozen.is_empty();
        while let Some((name, [a, b])) = self.factors.first_key_value() {
            let any = a.as_ref().or(b.as_ref()).expect("an entry has a factor");
            if !places.is_unused(name) {
                return Err(self.wrong(&any.name, "has no place among the linear modules of this model"));
            }
            let rows = b.as_ref().map_or(0, |b| b.shape[0]);
            let module = Module { name: name.clone(), rows, width: a.as_ref().map_or(0, |a| a.shape[1]) };
            frozen.extend(self.take(&module)?.map(|found| (module.name, found)));
        }
        if !changes_text && replaced.keys().all(|name| places.is_unused(name)) {
            return Err(Error::format(
                self.weights.name(),
                "it changes only what the model does with images",
            ));
        }

        let Self { settings, weights, whole, tokenizer, .. } = self;
        let frozen = Frozen {
            factors: frozen,
            replaced,
            file: (!whole.is_empty()).then_some((weights, whole)),
            modules_to_save: settings.modules_to_save,
            tokenizer,
        };
        let rank = settings.rank;
        let alpha = settings.alpha;
        Ok(Adapter { rank, alpha, rslora: settings.rslora, factors, frozen: frozen.into() })
    }

    fn wrong(&self, tensor: &str, cause: &str) -> Error {
        Error::format(self.weights.name(), format!("tensor {tensor:?} {cause}"))
    }

    /// The config and the tensors have to agree on whether `module` is adapted.
    fn check_targeted(&self, module: &Module) -> Result<()> {
        let Some(targets) = &self.settings.targets else { return Ok(()) };
        let name = current(&module.name);
        let tensor = [PREFIX, &name, LINEAR_FACTORS[0]].concat();
        match (targets.iter().any(|target| module.is(target)), self.factors.contains_key(&name)) {
            (true, false) if !self.settings.partial => Err(self.wrong(&tensor, "is missing")),
            (false, true) => Err(self.wrong(&tensor, "is for a module that target_modules does not name")),
            _ => Ok(()),
        }
    }

    /// Removes the factors of `module`, if there are any, and checks their shapes.
    fn take(&mut self, module: &Module) -> Result<Option<Factors>> {
        let (a, b) = match self.factors.remove(&current(&module.name)) {
            Some([Some(a), Some(b)]) => (a, b),
            Some([Some(only), None] | [None, Some(only)]) => {
                return Err(self.wrong(&only.name, "stands alone; its other factor is missing"));
            }
            _ => return Ok(None),
        };
        self.check_shape(&a, [self.settings.rank, module.width])?;
        self.check_shape(&b, [module.rows, self.settings.rank])?;
        Ok(Some(Factors { a: a.values, b: b.values }))
    }

    fn check_shape(&self, factor: &Factor, expected: [usize; 2]) -> Result<()> {
        if factor.shape == expected && !factor.values.is_empty() {
            return Ok(());
        }
        let [shape, expected] = [factor.shape, expected]
            .map(|[rows, width]| if factor.transposed { [width, rows] } else { [rows, width] });
        let cause =
            format!("has shape {shape:?}, where r and the model imply {expected:?}; is it another model's?");
        Err(self.wrong(&factor.name, &cause))
    }

    /// The tensors that take the place of the model's own, as [`Frozen::replaced`] has them.
    ///
    /// PEFT saves two kinds. A module in `modules_to_save` is a copy that was trained. Any other is the model's
    /// own weight, perhaps with rows for new tokens, and so stands for both uses of a tied matrix.
    fn replacements(&self, places: &Places) -> Result<BTreeMap<String, String>> {
        let tables = [current(&places.embedding.name), HEAD.into()].map(|module| module + ".weight");
        let is_saved = |name: &str| {
            let module = name.strip_suffix(".weight").unwrap_or(name);
            self.settings.modules_to_save.iter().any(|target| is_named(module, target))
        };
        let mut copies = BTreeMap::new();
        let mut originals = BTreeMap::new();
        for stored in &self.whole {
            let wrapped = current(stored.strip_prefix(PREFIX).unwrap_or(stored));
            let original = wrapped.replace(".base_layer.", ".").replace(".original_module.", ".");
            let name = original.replace(".modules_to_save.", ".");
            let has_place = tables.contains(&name)
                || places.norms.iter().any(|norm| current(norm) == name)
                || places.is_unused(&name);
            if !has_place {
                let cause =
                    "is no LoRA factor, and no weight of this model's embedding, output layer or norms";
                return Err(self.wrong(stored, cause));
            }
            let kind = if original == wrapped && is_saved(&name) { &mut copies } else { &mut originals };
            kind.insert(name, stored.clone());
        }
        if let Some(missing) = tables.iter().find(|table| is_saved(table) && !copies.contains_key(*table)) {
            return Err(
                self.wrong(&[PREFIX, missing].concat(), "is missing, though modules_to_save names it")
            );
        }
        if places.tied
            && let Some(shared) = tables.iter().find_map(|table| originals.get(table)).cloned()
        {
            originals.extend(tables.map(|table| (table, shared.clone())));
        }
        originals.extend(copies);
        Ok(originals)
    }

    /// The rows of the embedding and the output layer, once `replaced` has taken effect.
    fn vocabulary(&self, places: &Places, replaced: &BTreeMap<String, String>) -> Result<usize> {
        let &Module { rows, width, .. } = &places.embedding;
        let stored =
            [current(&places.embedding.name), HEAD.into()].map(|module| replaced.get(&(module + ".weight")));
        let entries: Vec<_> =
            stored.into_iter().flatten().filter_map(|name| self.weights.get(name)).collect();
        // New tokens need rows in both.
        let rows = match &entries[..] {
            [(first, _), _] => first.shape.first().copied().unwrap_or(rows).max(1),
            _ => rows,
        };
        match entries.iter().find(|(entry, _)| entry.shape != [rows, width]) {
            Some((entry, _)) => {
                let cause =
                    format!("has shape {:?}, where the model implies {:?}", entry.shape, [rows, width]);
                Err(self.wrong(&entry.name, &cause))
            }
            None => Ok(rows),
        }
    }
}
