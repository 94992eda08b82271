import { segmented } from "../ui/controls";
import { h } from "../ui/dom";
import { applyTheme, theme } from "../ui/theme";

export function themeMenu(): HTMLElement {
  return h(
    "div",
    "",
    h(
      "button",
      { type: "button", class: "tool theme", popovertarget: "themes", "aria-label": "Theme" },
      h("span", "", "Theme"),
    ),
    h(
      "div",
      { id: "themes", class: "card menu", popover: true },
      segmented("Theme", theme, { auto: "System", light: "Light", dark: "Dark" }, applyTheme),
    ),
  );
}
