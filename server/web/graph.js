// Finds tensors in a run's graph, which may be absent.

/** Such as "encoder.3.dense" of "encoder.3.dense.bias". */
const layerOf = (name) => name.match(/^(.+)[./](weight|bias|kernel)$/)?.[1];
const isBare = (name) => !/[./]/.test(name);

/**
 * For each tensor: where it first appears, the op that gives it, and the last layer on its way.
 * Exporters number most tensors, but parameters keep the names that the model's author gave.
 */
export function placesIn(graph) {
  const places = new Map();
  const given = new Set(graph?.inputs);
  for (const op of graph?.ops ?? []) {
    const inputs = op.inputs ?? [];
    const own = inputs.map(layerOf).find(Boolean);
    for (const name of inputs.filter((name) => !places.has(name))) {
      const where = own && !given.has(name) && isBare(name) ? `of ${own}` : null;
      places.set(name, { at: places.size, where });
    }
    const before = inputs.map((name) => places.get(name).layer).filter(Boolean);
    const latest = before.reduce((a, b) => (b.at > a.at ? b : a), before[0]);
    const layer = own ? { name: own, at: places.size } : latest;
    const where = layer && `${own ? "in" : "after"} ${layer.name}`;
    for (const name of op.outputs) {
      const at = places.get(name)?.at ?? places.size;
      places.set(name, { at, op: op.op, layer, where: isBare(name) ? where : null });
    }
  }
  return places;
}

export function neighbours(tensor, graph) {
  const ops = graph?.ops ?? [];
  return {
    producer: ops.find((op) => op.outputs.includes(tensor)),
    readers: ops.filter((op) => op.inputs?.includes(tensor)),
  };
}
