import { linear, logarithmic, type Scale } from "../../playground/src/ui/scale";
import { expect, test } from "./site";

const labels = (scale: Scale) => scale.ticks(5).map(([, label]) => label);

test("an axis has distinct labels in their places, over any range", { tag: "@no-webgpu" }, () => {
  expect(labels(linear(0, 150))).toEqual(["0", "20", "40", "60", "80", "100", "120", "140"]);
  expect(labels(linear(1, 1.0001))).toEqual(["1", "1.00002", "1.00004", "1.00006", "1.00008", "1.0001"]);
  expect(labels(linear(1e-30, 3e-30))).toEqual(["1e-30", "1.5e-30", "2e-30", "2.5e-30", "3e-30"]);
  expect(labels(linear(1e16, 1e16 + 4))).toEqual(["+0", "+1", "+2", "+3", "+4"]);
  expect(linear(7, 7).ticks(5)).toEqual([[0.5, "7"]]);
  expect(labels(logarithmic(0.145, 9))).toEqual(["0.2", "0.5", "1", "2", "5"]);

  const ends = [
    0,
    5e-324,
    1e-320,
    1e-30,
    0.00149,
    0.1,
    1,
    1 + 2 ** -52,
    1.0001,
    999,
    65_504,
    1e16,
    1e38,
    Number.MAX_VALUE,
  ];
  const all = [...ends.map((end) => -end), ...ends];
  const faults: string[] = [];
  for (const least of all) {
    for (const most of all.filter((most) => most > least)) {
      for (const make of least > 0 ? [linear, logarithmic] : [linear]) {
        const scale = make(least, most);
        const ticks = scale.ticks(5);
        const isSound =
          ticks.length >= 2 &&
          ticks.length <= 12 &&
          new Set(labels(scale)).size === ticks.length &&
          ticks.every(
            ([place, label]) => place > -1e-6 && place < 1 + 1e-6 && /^[+−]?\d.{0,12}$/.test(label),
          ) &&
          scale.place(least) === 0 &&
          scale.place(most) === 1;
        if (!isSound) faults.push(`${make.name} from ${least} to ${most}: ${ticks.join(" ")}`);
      }
    }
  }
  expect(faults).toEqual([]);
});
