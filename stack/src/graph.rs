//! Dependency order, in time linear in nodes and edges.

use std::collections::{HashMap, VecDeque};

/// Hands out named nodes as those that they wait for finish.
#[derive(Debug, Default)]
pub(crate) struct Schedule {
    names: Vec<String>,
    index: HashMap<String, usize>,
    waits_for: Vec<Vec<usize>>,
    awaited_by: Vec<Vec<usize>>,
    unfinished: Vec<usize>,
    ready: VecDeque<usize>,
}

impl Schedule {
    /// Each node waits for those that it lists. A listed name that is no node is ignored.
    pub(crate) fn forward<'a>(nodes: impl IntoIterator<Item = (&'a String, Vec<&'a String>)>) -> Self {
        Self::new(nodes.into_iter().collect(), false)
    }

    /// Each node waits for those that list it.
    pub(crate) fn backward<'a>(nodes: impl IntoIterator<Item = (&'a String, Vec<&'a String>)>) -> Self {
        Self::new(nodes.into_iter().collect(), true)
    }

    fn new(nodes: Vec<(&String, Vec<&String>)>, backward: bool) -> Self {
        let names: Vec<String> = nodes.iter().map(|(name, _)| (*name).clone()).collect();
        let index: HashMap<_, _> = names.iter().cloned().zip(0..).collect();
        let (mut waits_for, mut awaited_by) = (vec![Vec::new(); names.len()], vec![Vec::new(); names.len()]);
        for (node, (_, listed)) in nodes.iter().enumerate() {
            for &other in listed.iter().filter_map(|name| index.get(*name)) {
                let (later, earlier) = if backward { (other, node) } else { (node, other) };
                waits_for[later].push(earlier);
                awaited_by[earlier].push(later);
            }
        }
        let unfinished: Vec<_> = waits_for.iter().map(Vec::len).collect();
        let ready = (0..names.len()).filter(|node| unfinished[*node] == 0).collect();
        Self { names, index, waits_for, awaited_by, unfinished, ready }
    }

    pub(crate) fn next(&mut self) -> Option<String> {
        self.ready.pop_front().map(|node| self.names[node].clone())
    }

    /// Hands `name` out again, ahead of the others.
    pub(crate) fn revisit(&mut self, name: &str) {
        if let Some(&node) = self.index.get(name) {
            self.ready.push_front(node);
        }
    }

    pub(crate) fn finish(&mut self, name: &str) {
        let Some(&node) = self.index.get(name) else { return };
        for later in std::mem::take(&mut self.awaited_by[node]) {
            if self.unfinished[later] == 1 {
                self.ready.push_back(later);
            }
            self.unfinished[later] = self.unfinished[later].saturating_sub(1);
        }
    }

    /// With nothing ready or running, frees one node of a cycle. False if no node is waiting.
    pub(crate) fn break_cycle(&mut self) -> bool {
        let Some(&node) = self.cycle().first() else { return false };
        self.unfinished[node] = 0;
        self.ready.push_back(node);
        true
    }

    /// Every node after those that it waits for, or else a cycle that ends with its first node.
    pub(crate) fn order(mut self) -> Result<Vec<String>, Vec<String>> {
        let mut order = Vec::with_capacity(self.names.len());
        while let Some(name) = self.next() {
            self.finish(&name);
            order.push(name);
        }
        match self.cycle() {
            cycle if cycle.is_empty() => Ok(order),
            cycle => Err(cycle.into_iter().map(|node| self.names[node].clone()).collect()),
        }
    }

    fn cycle(&self) -> Vec<usize> {
        let waiting = |node: &usize| self.unfinished[*node] > 0;
        let (mut path, mut seen_at) = (Vec::new(), HashMap::new());
        let mut next = (0..self.names.len()).find(waiting);
        while let Some(node) = next {
            path.push(node);
            if let Some(start) = seen_at.insert(node, path.len() - 1) {
                return path.split_off(start);
            }
            next = self.waits_for[node].iter().copied().find(waiting);
        }
        Vec::new()
    }
}
