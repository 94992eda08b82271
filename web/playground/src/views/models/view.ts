import { isAdapter, isProse } from "../../shell/kinds";
import { h } from "../../ui/dom";
import { page, type View } from "../../ui/layout";
import { adapterCard } from "./adapters/card";
import { cacheCard } from "./cache";
import { chat } from "./chat/card";
import { modelPicker } from "./picker";
import { search } from "./search/section";
import "./style.css";

export function modelsView(): View {
  const [picker, adapters] = [modelPicker(), adapterCard()];
  const cache = cacheCard(picker.refresh);
  const searching = search(cache.refresh);
  return {
    element: page(
      "Run a real model, as it was released",
      "The weights go from their server straight to your device, with no conversion step. Pick Flan-T5 and switch to fp16 to watch a working model break.",
      h("div", "with-side models", picker.element, h("div", "stack conversation", chat()), adapters.element),
      searching.element,
      cache.element,
    ),
    take(files) {
      if (isAdapter(files)) adapters.take(files);
      else if (isProse(files)) searching.take(files);
      else picker.take(files);
    },
  };
}
