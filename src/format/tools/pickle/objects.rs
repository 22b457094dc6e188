//! What the values in a snapshot's pickle are kept as.
//!
//! Nearly all of a snapshot is events and their stacks. Each becomes a small struct as soon as it is
//! whole, so a million of them take a fraction of what they would as dicts and lists.

use foldhash::HashMap;

use crate::model::Site;

/// These strings have the first numbers, so that a dict's keys are matched as numbers.
const KNOWN: [&str; 19] = [
    "action",
    "addr",
    "size",
    "time_us",
    "frames",
    "device_free",
    "filename",
    "line",
    "name",
    "total_size",
    "alloc",
    "free",
    "free_requested",
    "free_completed",
    "segment_alloc",
    "segment_map",
    "segment_free",
    "segment_unmap",
    "oom",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// `None`, a bool, a float or bytes: nothing that is read.
    Other,
    Number(i64),
    Text(u32),
    Object(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allocate,
    FreeRequested,
    FreeCompleted,
    Reserve,
    Release,
    Oom,
    Other,
}

/// A line of the user's, by its place in [`Objects::sites`]. The first stands for none.
pub type SiteId = u32;

#[derive(Clone, Copy, Debug)]
pub struct TraceEntry {
    pub action: Action,
    pub site: SiteId,
    /// For an OOM, what the device had free.
    pub address: u64,
    pub size: u64,
    /// Unix microseconds, or 0.
    pub time: i64,
}

#[expect(clippy::box_collection, reason = "there are millions of objects, and few of these")]
pub enum Object {
    EmptyList,
    EmptyDict,
    List(Box<Vec<Value>>),
    Dict(Box<Vec<(Value, Value)>>),
    /// A frame, or a list of frames, as its innermost line of the user's.
    Frame(SiteId),
    Stack(SiteId),
    /// By its place in [`Objects::entries`], and a list of such places.
    Entry(u32),
    Trace(Box<Vec<u32>>),
}

pub struct Objects {
    pub all: Vec<Object>,
    pub entries: Vec<TraceEntry>,
    pub sites: Vec<Option<Site>>,
    site_ids: HashMap<(u32, i64, u32), SiteId>,
    texts: Vec<Box<[u8]>>,
    text_ids: HashMap<Box<[u8]>, u32>,
}

impl Default for Objects {
    fn default() -> Self {
        let (site_ids, text_ids) = Default::default();
        let mut objects = Self {
            all: Vec::new(),
            entries: Vec::new(),
            sites: vec![None],
            site_ids,
            texts: Vec::new(),
            text_ids,
        };
        for text in KNOWN {
            objects.add_text(text.as_bytes());
        }
        objects
    }
}

impl Objects {
    pub fn add(&mut self, object: Object) -> Value {
        self.all.push(object);
        Value::Object(self.all.len() as u32 - 1)
    }

    pub fn add_text(&mut self, text: &[u8]) -> Value {
        let text = &text[..text.len().min(crate::format::limits::NAME)];
        if let Some(id) = self.text_ids.get(text) {
            return Value::Text(*id);
        }
        self.text_ids.insert(text.into(), self.texts.len() as u32);
        self.texts.push(text.into());
        Value::Text(self.texts.len() as u32 - 1)
    }

    pub fn object(&self, value: Value) -> Option<&Object> {
        if let Value::Object(id) = value { self.all.get(id as usize) } else { None }
    }

    pub fn text(&self, value: Value) -> Option<&str> {
        if let Value::Text(id) = value { str::from_utf8(&self.texts[id as usize]).ok() } else { None }
    }

    pub fn list(&self, value: Value) -> &[Value] {
        if let Some(Object::List(items)) = self.object(value) { items } else { &[] }
    }

    pub fn pairs(&self, value: Value) -> &[(Value, Value)] {
        if let Some(Object::Dict(pairs)) = self.object(value) { pairs } else { &[] }
    }

    pub fn get(&self, dict: Value, key: &str) -> Value {
        let found = self.pairs(dict).iter().take(64).find(|(name, _)| self.text(*name) == Some(key));
        found.map_or(Value::Other, |(_, value)| *value)
    }

    pub fn site_of(&self, frames: Value) -> SiteId {
        if let Some(Object::Stack(site)) = self.object(frames) { *site } else { 0 }
    }

    /// False if `list` is none.
    pub fn append(&mut self, list: Value, items: &[Value]) -> bool {
        let (Value::Object(id), Some(first)) = (list, items.first()) else { return items.is_empty() };
        let mut object = std::mem::replace(&mut self.all[id as usize], Object::EmptyList);
        if matches!(object, Object::EmptyList) {
            object = match self.object(*first) {
                Some(Object::Frame(_)) => Object::Stack(0),
                Some(Object::Entry(_)) => Object::Trace(Box::default()),
                _ => Object::List(Box::default()),
            };
        }
        let objects = items.iter().filter_map(|item| self.object(*item));
        match &mut object {
            Object::Stack(site @ 0) => {
                *site = objects
                    .filter_map(|it| if let Object::Frame(site) = it { Some(*site) } else { None })
                    .find(|it| *it > 0)
                    .unwrap_or(0);
            }
            Object::Stack(_) => {}
            Object::Trace(places) => places.extend(
                objects.filter_map(|it| if let Object::Entry(place) = it { Some(*place) } else { None }),
            ),
            Object::List(values) => values.extend(items),
            _ => return false,
        }
        self.all[id as usize] = object;
        true
    }

    /// `items` are keys and values in turn. False if `dict` is none.
    pub fn set_items(&mut self, dict: Value, items: &[Value]) -> bool {
        let (Value::Object(id), (pairs, [])) = (dict, items.as_chunks::<2>()) else { return false };
        match &mut self.all[id as usize] {
            Object::EmptyDict => self.all[id as usize] = self.dict_of(pairs),
            Object::Dict(known) => known.extend(pairs.iter().map(|&[key, value]| (key, value))),
            Object::Entry(_) | Object::Frame(_) => {}
            _ => return false,
        }
        true
    }

    fn dict_of(&mut self, pairs: &[[Value; 2]]) -> Object {
        let mut known = [Value::Other; 9];
        for &[key, value] in pairs {
            if let Value::Text(id @ 0..9) = key {
                known[id as usize] = value;
            }
        }
        let [action, address, size, time, frames, device_free, file, line, name] = known;
        match (action, file, name) {
            (Value::Text(action), ..) => {
                let action = match KNOWN.get(action as usize).copied() {
                    Some("alloc") => Action::Allocate,
                    Some("free" | "free_requested") => Action::FreeRequested,
                    Some("free_completed") => Action::FreeCompleted,
                    Some("segment_alloc" | "segment_map") => Action::Reserve,
                    Some("segment_free" | "segment_unmap") => Action::Release,
                    Some("oom") => Action::Oom,
                    _ => Action::Other,
                };
                let address =
                    if action == Action::Oom { device_free.size() } else { address.number() as u64 };
                self.entries.push(TraceEntry {
                    action,
                    site: self.site_of(frames),
                    address,
                    size: size.size(),
                    time: time.number(),
                });
                Object::Entry(self.entries.len() as u32 - 1)
            }
            (_, Value::Text(file), Value::Text(name)) => Object::Frame(self.site(file, line.number(), name)),
            _ => Object::Dict(Box::new(pairs.iter().map(|&[key, value]| (key, value)).collect())),
        }
    }

    fn site(&mut self, file: u32, line: i64, name: u32) -> SiteId {
        *self.site_ids.entry((file, line, name)).or_insert_with(|| {
            let [file, function] =
                [file, name].map(|id| String::from_utf8_lossy(&self.texts[id as usize]).into_owned());
            if !Site::is_users_file(&file) {
                return 0;
            }
            self.sites.push(Some(Site { file, line: line.try_into().unwrap_or(0), function }));
            self.sites.len() as u32 - 1
        })
    }
}

impl Value {
    pub fn number(self) -> i64 {
        if let Self::Number(number) = self { number } else { 0 }
    }

    /// No device is this large.
    pub fn size(self) -> u64 {
        self.number().clamp(0, 1 << 50) as u64
    }
}
