// Draws each figure once it is visible, and wires up its two save buttons.
const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "autoScale2d", "resetScale2d"]],
};

function saveText(name, text) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = name;
  link.click();
}

function drawFigure(figure) {
  const plot = figure.querySelector(".plot");
  if (plot.data) return;
  const { spec, csv, name } = JSON.parse(figure.querySelector("script").textContent);
  Plotly.newPlot(plot, { ...spec, config: CONFIG });
  figure.querySelector(".save-csv").onclick = () => saveText(`${name}.csv`, csv);
  figure.querySelector(".save-svg").onclick = () =>
    Plotly.downloadImage(plot, { format: "svg", filename: name, width: null, height: null });
}

// One at a time, so that the top of a long page can be read while the rest is drawn.
async function drawVisibleFigures() {
  for (const figure of document.querySelectorAll("figure:not(details:not([open]) *)")) {
    drawFigure(figure);
    await new Promise((resume) => setTimeout(resume));
  }
}

document.querySelectorAll("details").forEach((section) => section.addEventListener("toggle", drawVisibleFigures));
drawVisibleFigures();
