//! Tools in the namespaces of `/v1/responses`. A model knows each by one name, which has both parts.

use std::collections::HashMap;

use serde_json::{Value, json};

const JOINT: &str = "__";

/// For each joined name, where the tool's own starts.
pub(super) struct Namespaces(HashMap<String, usize>);

/// The name that the model knows. A namespace is copied only until the name is too long for any tool.
pub(super) fn joined_name(namespace: &Value, name: &Value) -> Value {
    match (namespace.as_str(), name.as_str()) {
        (Some(namespace), Some(name)) => format!("{namespace:.130}{JOINT}{name}").into(),
        _ => name.clone(),
    }
}

impl Namespaces {
    /// Puts each namespace's tools in its place.
    pub fn flatten(tools: &mut Vec<Value>) -> Self {
        let mut starts = HashMap::new();
        for group in std::mem::take(tools) {
            let is_namespace = group["type"] == "namespace" && group["name"].is_string();
            let Some(members) = group["tools"].as_array().filter(|_| is_namespace) else {
                tools.push(group);
                continue;
            };
            for (index, member) in members.iter().enumerate() {
                let mut tool = member.clone();
                if let (Value::String(name), Some(own)) =
                    (joined_name(&group["name"], &member["name"]), member["name"].as_str())
                {
                    tool["name"] = name.as_str().into();
                    starts.insert(name.clone(), name.len() - own.len());
                    // The namespace is described once, with its first tool.
                    if let Some(about) = group["description"].as_str().filter(|_| index == 0) {
                        let own = member["description"].as_str().unwrap_or_default();
                        tool["description"] = format!("{about}\n{own}").into();
                    }
                }
                tools.push(tool);
            }
        }
        Self(starts)
    }

    /// How a call names the tool that the model knows as `name`.
    pub fn split(&self, name: &str) -> Value {
        match self.0.get(name) {
            Some(&start) => json!({ "namespace": name[..start - JOINT.len()], "name": name[start..] }),
            None => json!({ "name": name }),
        }
    }
}
