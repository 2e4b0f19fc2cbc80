//! A request's tools and parameters.

use crate::Json;
use crate::ignored::is_one_of;
use crate::json::{KeyOrder, is_ordered};
use crate::message::{Members, Path};

/// All of a request but its messages. Cache markers are left out.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// In the order that they were sent.
    pub tools: Vec<Setting>,
    /// Sorted by name.
    pub parameters: Vec<Setting>,
}

/// A tool or a parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// A tool's name, or a parameter's path.
    pub name: String,
    /// Where it is, such as `tools[2]` or `config.temperature`.
    pub path: String,
    /// Its value, with keys in the order that they were sent.
    pub json: String,
}

impl Setting {
    /// The value on indented lines.
    pub fn pretty(&self) -> String {
        self.value().pretty()
    }

    pub(crate) fn key(&self) -> &str {
        self.path.rsplit('.').next().unwrap_or_default()
    }

    /// One spelling for values that mean the same.
    pub(crate) fn meaning(&self) -> String {
        self.value().compact(KeyOrder::Sorted)
    }

    /// One spelling for values that a provider's cache takes alike.
    pub(crate) fn spelling(&self) -> String {
        let order = if is_ordered(self.key()) { KeyOrder::Kept } else { KeyOrder::AsProvidersSee };
        self.value().compact(order)
    }

    fn value(&self) -> Json<'_> {
        Json::new(self.json.as_bytes())
    }
}

impl Settings {
    pub(super) fn add(&mut self, path: &str, key: &str, value: Json) {
        if !is_one_of(key, &["tools", "functions"]) || !value.is_array() {
            let json = value.compact(KeyOrder::Kept);
            self.parameters.push(Setting { name: path.into(), path: path.into(), json });
            return;
        }
        for (index, tool) in value.elements().enumerate() {
            self.add_tool(tool, format!("{path}[{index}]"));
        }
    }

    fn add_tool(&mut self, tool: Json, path: String) {
        if !tool.is_object() || tool.is_empty() {
            let json = tool.compact(KeyOrder::Kept);
            self.tools.push(Setting { name: tool.text(), path, json });
            return;
        }
        let mut members = Members::new(tool, Path::at(&path));
        // Gemini nests its list one level down.
        let declared =
            members.take_if(&["functionDeclarations", "function_declarations"], Json::is_array);
        for function in declared.elements() {
            let mut members = function.members();
            let json = members.to_json();
            self.tools.push(Setting {
                name: members.take_word(&["name"]),
                path: function.path.into_text(),
                json,
            });
        }
        let Some(first_key) = members.first_key() else { return };
        let nested =
            tool.members().map(|(_, inner)| inner.get("name")).find(|name| name.is_string());
        let name = tool.get("name").or(nested.unwrap_or_default()).or(tool.get("type"));
        let name = if name.is_null() { first_key.into() } else { name.text() };
        self.tools.push(Setting { name, path, json: members.to_json() });
    }
}
