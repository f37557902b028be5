// Draws the scenes of repana/report/scenes/marks.py with plotly. Each cell is a plot of its own, so that the grid can reflow.
const showScene = (() => {
  const PIXELS_PER_INCH = 125, PIXELS_PER_POINT = 1.6;
  const MARKERS = {o: "circle", s: "square", "^": "triangle-up", D: "diamond", v: "triangle-down", P: "cross", X: "x",
                   "<": "triangle-left", ">": "triangle-right", "*": "star", p: "pentagon", x: "x-thin-open"};
  const GLYPHS = {o: "●", s: "■", "^": "▲", D: "◆", v: "▼", P: "✚", X: "✖", "<": "◀", ">": "▶", "*": "★", p: "⬟", x: "×"};
  const DASHES = {solid: "solid", dashed: "5px,3px", dotted: "2px,2px", dashdot: "8px,3px,2px,3px"};

  // plotly reads some tags and entities in its labels, so every text passes through here.
  const plain = text => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;").replace(/\n/g, "<br>");
  const wrapped = (text, letters) => text.replace(new RegExp(`(.{${letters}}\\S*) `, "g"), "$1\n");
  const number = value => Math.abs(value) >= 1000 ? Math.round(value).toLocaleString("en") : String(+value.toPrecision(4));

  function element(tag, className, ...children) {
    const made = Object.assign(document.createElement(tag), {className});
    made.append(...children);
    return made;
  }

  function tips(scene, mark) {
    const data = mark.data, has = (name, i) => data[name]?.[i] != null;
    if (!data.tip && !data.value) return null;
    return data.x.map((_, i) => plain([
      mark.label,
      has("tip", i) && wrapped(scene.texts[data.tip[i]], 45),
      has("value", i) && `value ${number(data.value[i])}`,
      has("low", i) && `95% interval ${number(data.low[i])} to ${number(data.high[i])}`,
      has("chance", i) && `chance ${number(data.chance[i])}`,
      has("n", i) && `n = ${data.n[i].toLocaleString("en")}`,
    ].filter(Boolean).join("\n")));
  }

  // Axes that are not linear come with their ticks, so their values are transformed here.
  function position(scene, axis) {
    const transform = {log: value => Math.log10(Math.max(value, 1e-30)), asinh: value => Math.asinh(value / scene.asinhWidth)};
    return value => value == null || axis.scale === "linear" ? value : transform[axis.scale](value);
  }

  function colourScale({label, low, high, shades, ticks}) {
    const colorbar = {thickness: 10, xpad: 4, outlinewidth: 0, title: {text: plain(wrapped(label, 24)), side: "right"}};
    if (ticks.length) Object.assign(colorbar, {tickvals: ticks.map(([at]) => at), ticktext: ticks.map(([, text]) => text), title: {}});
    return {cmin: low, cmax: high, colorscale: shades.map((shade, i) => [i / (shades.length - 1), shade]), colorbar};
  }

  const TRACES = {
    line({look}, at) {
      const isJoined = look.dash !== "none", faint = `${look.colour}44`, traces = [];
      const known = at.x.map((_, i) => i).filter(i => at.y_low?.[i] != null || at.x_low?.[i] != null);
      const bars = (x, y) => ({x: known.flatMap(x), y: known.flatMap(y), mode: "lines", line: {color: faint, width: 6}});
      if (at.y_low && isJoined) {
        const back = [...known].reverse();
        traces.push({x: [...known, ...back].map(i => at.x[i]), y: [...known.map(i => at.y_low[i]), ...back.map(i => at.y_high[i])],
                     mode: "none", fill: "toself", fillcolor: `${look.colour}38`});
      } else if (at.y_low) traces.push(bars(i => [at.x[i], at.x[i], null], i => [at.y_low[i], at.y_high[i], null]));
      if (at.x_low) traces.push(bars(i => [at.x_low[i], at.x_high[i], null], i => [at.y[i], at.y[i], null]));
      const hasMarkers = look.marker && (!isJoined || at.x.length <= 40);
      return [...traces, {
        x: at.x, y: at.y, mode: [isJoined && "lines", hasMarkers && "markers"].filter(Boolean).join("+") || "none",
        line: {color: look.colour, width: look.width * PIXELS_PER_POINT, dash: DASHES[look.dash]},
        marker: {symbol: MARKERS[look.marker], size: look.size * 2, color: look.is_hollow ? "#fff" : look.colour,
                 line: {color: look.colour, width: 1}},
      }];
    },
    scatter: ({look, data}, at, cell) => [{
      x: at.x, y: at.y, mode: "markers",
      marker: {symbol: MARKERS[look.marker], size: 6, ...cell.colours ? {color: data.shade, coloraxis: "coloraxis"} : {color: look.colour}},
    }],
    heatmap({data}, _at, _cell, hover) {
      const [width, height] = [data.x, data.y].map(values => values.reduce((a, b) => Math.max(a, b)) + 1);
      const grid = values => {
        const rows = Array.from({length: height}, () => Array(width).fill(null));
        values.forEach((value, i) => rows[data.y[i]][data.x[i]] = value);
        return rows;
      };
      return [{type: "heatmap", z: grid(data.shade ?? []), x0: 0.5, y0: 0.5, coloraxis: "coloraxis", hovertext: grid(hover), hoverongaps: false}];
    },
    density: ({look}, at) => [{
      type: "violin", x: at.x, y: at.y, orientation: "h", side: "negative", width: 2 * look.size, points: false, spanmode: "hard",
      line: {color: look.colour, width: 0.5}, fillcolor: `${look.colour}73`,
    }],
    text: ({look, data}, at, _cell, _hover, scene) => [{
      x: at.x, y: at.y, mode: "text", text: data.text.map(index => plain(scene.texts[index])), cliponaxis: false,
      textposition: {"^": "top center", v: "bottom center"}[look.marker], textfont: {color: look.colour, size: look.size * PIXELS_PER_POINT},
    }],
  };

  function traces(scene, cell, mark) {
    const at = {}, hover = tips(scene, mark);
    for (const name of ["x", "y", "x_low", "x_high", "y_low", "y_high"]) at[name] = mark.data[name]?.map(position(scene, cell[name[0]]));
    if (!at.x || !at.y) return [];
    const made = TRACES[mark.kind](mark, at, cell, hover, scene).map(trace => ({...trace, hoverinfo: "skip", meta: mark.label}));
    if (hover) made.push({hovertext: hover, ...made.pop(), hoverinfo: "text"});
    return made;
  }

  function axisLayout(scene, cell, name, letters) {
    const axis = cell[name], at = position(scene, axis);
    return {
      title: {text: plain(wrapped(axis.label, letters)), standoff: 6}, type: "linear", automargin: true,
      range: axis.limits?.map(at), showgrid: false, zeroline: false, showline: true, mirror: cell.border === "box",
      linecolor: cell.border === "box" ? "#ccc" : "#444", ticks: "outside", ticklen: 3, visible: cell.border !== "none",
      ...axis.ticks && {tickmode: "array", tickvals: axis.ticks.map(([tick]) => at(tick)), ticktext: axis.ticks.map(([, text]) => plain(text)),
                        showticklabels: axis.ticks.length > 0, ticks: axis.ticks.length ? "outside" : "", tickangle: 0},
    };
  }

  function drawCell(scene, cell, plot, hidden, height) {
    const data = cell.marks.filter(mark => !hidden.has(mark.label)).flatMap(mark => traces(scene, cell, mark));
    const isNarrow = plot.clientWidth < 420 && cell.y.ticks?.some(([, text]) => text.length > 24);
    const layout = {
      height, width: plot.clientWidth, margin: {l: 8, r: 10, t: 6, b: 8}, showlegend: false, hovermode: "closest",
      font: {family: "system-ui, sans-serif", size: isNarrow ? 8.5 : 11, color: "#1c2229"},
      hoverlabel: {bgcolor: "#fff", font: {size: 12, color: "#1c2229"}, align: "left"},
      xaxis: axisLayout(scene, cell, "x", Math.round(plot.clientWidth / 16)), yaxis: axisLayout(scene, cell, "y", 24),
      ...cell.colours && {coloraxis: colourScale(cell.colours)},
    };
    for (const axis of [layout.xaxis, layout.yaxis]) axis.title.font = {size: 12};
    return Plotly.react(plot, data, layout, {displayModeBar: false, showTips: false});
  }

  function sample(look) {
    const glyph = look.is_hollow ? "○" : GLYPHS[look.marker] ?? (look.width > 3 ? "▬" : {dashed: "╌╌", dotted: "┈┈", dashdot: "–·–"}[look.dash] ?? "━");
    const made = element("span", "", glyph);
    made.style.color = look.colour;
    return made;
  }

  async function unpack(text) {
    const bytes = Uint8Array.from(atob(text), letter => letter.charCodeAt(0));
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  }

  return async function showScene(root) {
    const text = root.dataset.scene;
    if (!text) return;
    delete root.dataset.scene;
    const scene = await unpack(text), hidden = new Set(), grid = element("div", "cells");
    let frame = 0, drawnWidth = 0;

    const switches = entries => entries.map(({label, look}) => {
      const button = element("button", "", look ? sample(look) : "", label);
      Object.assign(button, {type: "button", ariaPressed: "true"}).dataset.label = label;
      button.addEventListener("click", () => {
        hidden.delete(label) || hidden.add(label);
        for (const other of root.querySelectorAll("button")) other.ariaPressed = String(!hidden.has(other.dataset.label));
        update();
      });
      return button;
    });
    const views = scene.cells.map(cell => {
      for (const mark of cell.marks) mark.data.shade ??= cell.colours?.ticks.length ? undefined : mark.data.value;
      const title = element("div", "cell-title", cell.title, element("span", "small", cell.notes.join(", ")));
      const plot = element("div", "plot"), own = cell.legend_title && element("div", "legend", `${cell.legend_title}:`, ...switches(cell.entries));
      return {cell, plot, box: grid.appendChild(element("div", "cell", title, plot, own || ""))};
    });

    function update() {
      for (const {cell, box} of views) box.hidden = hidden.has(cell.model) || (scene.frames.length > 0 && cell.frame !== frame);
      const shown = views.filter(view => !view.box.hidden), least = Math.max(250, scene.minCellWidth * PIXELS_PER_INCH);
      const isSquare = scene.cells[0].border === "box", wanted = isSquare ? 3 : scene.columns ?? (shown.length === 4 ? 4 : 3);
      let columns = Math.max(1, Math.min(wanted, shown.length, Math.floor(root.clientWidth / least)));
      if (columns === 3 && shown.length === 4) columns = 2;
      const most = scene.columns === 1 && !isSquare ? "1fr" : `min(${isSquare ? 30 : 38}rem, 100% / ${columns} - .8rem)`;
      grid.style.gridTemplateColumns = `repeat(${columns}, minmax(${least}px, ${most}))`;
      drawnWidth = root.clientWidth;
      const inches = scene.height - (scene.cells[0].legend_title ? 0.7 : 0), lowest = root.closest("#overview") ? 340 : 0;
      return Promise.all(shown.map(({cell, plot}) =>
        drawCell(scene, cell, plot, hidden, isSquare ? 0.85 * plot.clientWidth : Math.max(lowest, inches * PIXELS_PER_INCH))));
    }

    const models = [...new Set(scene.cells.map(cell => cell.model))].filter(model => model && !scene.entries.some(({label}) => label === model));
    const key = scene.key.map(({label, look}) => element("span", "small", sample(look), label));
    root.append(element("div", "legend", ...switches(models.length > 1 ? models.map(label => ({label})) : []),
                        scene.legendTitle && `${scene.legendTitle}:`, ...switches(scene.entries), ...key));
    if (scene.frames.length > 1) {
      const slider = Object.assign(element("input", ""), {type: "range", min: 0, max: scene.frames.length - 1, value: 0});
      const name = element("output", "", scene.frames[0]);
      slider.addEventListener("input", () => {
        frame = slider.valueAsNumber;
        name.textContent = scene.frames[frame];
        update();
      });
      root.append(element("label", "slider", slider, name));
    }
    root.append(grid);
    await update();
    root.style.minHeight = 0;
    root.classList.add("drawn");
    new ResizeObserver(() => root.clientWidth && root.clientWidth !== drawnWidth && requestAnimationFrame(update)).observe(root);
  };
})();
