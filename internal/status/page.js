"use strict";

// Texts in a report come from clients and servers, so they enter the page only as text nodes.

const SAMPLE_SECONDS = 2; // status.SampleInterval
const WINDOW_MILLIS = 5 * 60 * 1000;
const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
let token = ""; // kept in memory only
let timer;
let lastReport;

function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function createSVG(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

const formatCount = (count) => count.toLocaleString("en");
const formatCompact = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const formatMillis = (millis) => (millis < 1000 ? `${formatCompact(millis)} ms` : `${formatCompact(millis / 1000)} s`);

function formatBytes(bytes) {
  const exponent = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const value = bytes / 1024 ** exponent;
  return `${Number(value.toFixed(value < 10 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][exponent]}`;
}

function formatAge(report, since) {
  const seconds = Math.max(0, Math.floor((Date.parse(report.time) - Date.parse(since)) / 1000));
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)}h ${Math.floor(seconds / 60) % 60}m`;
  return `${Math.floor(seconds / 86400)}d ${Math.floor(seconds / 3600) % 24}h`;
}

// roundUpAxis returns the least of 1, 2, 4 or 10 times a power of ten that is at least value.
function roundUpAxis(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 10].find((factor) => factor * power >= value) * power;
}

// drawPlot draws a line for each class name in series. A null value is a gap.
function drawPlot(svg, report, series, formatValue) {
  const { width, height } = svg.getBoundingClientRect();
  const [left, top, bottom] = [52, 8, height - 20];
  const values = Object.values(series).flatMap((readValue) => report.history.map(readValue));
  const limit = roundUpAxis(Math.max(0, ...values) || 1);
  const toX = (millisAgo) => width - 2 - (millisAgo / WINDOW_MILLIS) * (width - 2 - left);
  const toY = (value) => bottom - (value / limit) * (bottom - top);
  svg.replaceChildren();
  for (const value of [0, limit / 2, limit]) {
    svg.append(createSVG("line", { x1: left, x2: width, y1: toY(value), y2: toY(value) }));
    svg.append(createSVG("text", { x: left - 6, y: toY(value) + 4, "text-anchor": "end" }, value ? formatValue(value) : "0"));
  }
  for (let minutes = 0; minutes <= 5; minutes++) {
    const attributes = { x: toX(minutes * 60000), y: height - 4, "text-anchor": minutes ? "middle" : "end" };
    svg.append(createSVG("text", attributes, minutes ? `−${minutes} min` : "now"));
  }
  for (const [className, readValue] of Object.entries(series)) {
    let path = "";
    let previous = null;
    for (const sample of report.history) {
      const value = readValue(sample);
      const point = `${Math.max(left, toX(Date.parse(report.time) - Date.parse(sample.time)))} ${toY(value)}`;
      if (value !== null) path += previous === null ? `M${point}h0` : `L${point}`;
      previous = value;
    }
    svg.append(createSVG("path", { class: className, d: path }));
  }
}

// renderTable fills a section. Columns maps each heading to a function of a row.
function renderTable(id, rows, total, columns) {
  const container = byId(id).lastElementChild;
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(container, true)) return; // it is being copied
  if (rows.length === 0) return container.replaceChildren(createElement("p", "muted", "None."));
  const headings = Object.keys(columns).map((heading) => createElement("th", "", heading));
  const body = rows.map((row) =>
    createElement("tr", "", ...Object.entries(columns).map(([heading, readCell]) => {
      const content = readCell(row) ?? "";
      const cell = content === "" ? createElement("td", "absent muted", "–") : createElement("td", "", content);
      cell.dataset.label = heading;
      return cell;
    })));
  container.replaceChildren(createElement("table", "", createElement("thead", "", createElement("tr", "", ...headings)), createElement("tbody", "", ...body)));
  if (rows.length < total) container.append(createElement("p", "muted", `Showing ${rows.length} of ${formatCount(total)}.`));
}

function describeServer(server) {
  const details = createElement("span", "", [server.info.name, server.info.version].filter(Boolean).join(" "));
  if (server.error) details.replaceChildren(createElement("span", "error", server.error));
  if (server.last_exit) {
    if (!server.error) details.append(createElement("p", "muted", `Last exit: ${server.last_exit.status}`));
    if (server.last_exit.stderr.length) details.append(createElement("pre", "", server.last_exit.stderr.join("\n")));
  }
  return details.textContent && details;
}

function setSummary(className, text) {
  Object.assign(byId("summary"), { className: `badge ${className}`, textContent: text });
}

function renderReport(report) {
  const downCount = report.servers.filter((server) => server.state === "down").length;
  if (report.store.error) setSummary("down", "store unavailable");
  else if (downCount) setSummary("down", `${downCount} of ${report.servers.length} down`);
  else setSummary("up", "running");

  const children = report.servers.flatMap((server) => server.children.map((child) => ({ ...child, server: server.name })));
  const childCount = report.servers.reduce((sum, server) => sum + server.child_count, 0);
  const memory = children.reduce((sum, child) => sum + child.memory_bytes, 0);
  for (const [id, text] of Object.entries({
    "uptime": `${report.version} · up ${formatAge(report, report.started)}`,
    "session-count": formatCount(report.session_count),
    "call-count": formatCount(report.call_count),
    "child-count": formatCount(childCount),
    "child-memory": memory && children.length === childCount ? `using ${formatBytes(memory)}` : "",
    "store-size": formatBytes(report.store.bytes),
    "store-limit": `of ${formatBytes(report.store.max_bytes)}`,
    "store-location": report.store.location,
    "store-error": report.store.error ?? "",
  })) {
    if (byId(id).textContent !== text) byId(id).textContent = text;
  }

  drawPlot(byId("rate-plot"), report, {
    first: (sample) => sample.calls / SAMPLE_SECONDS,
    failed: (sample) => sample.failures / SAMPLE_SECONDS || null,
  }, formatCompact);
  drawPlot(byId("latency-plot"), report, {
    second: (sample) => (sample.calls ? sample.p99_ms : null),
    first: (sample) => (sample.calls ? sample.p50_ms : null),
  }, formatMillis);

  const formatLabel = (label) => label && createElement("code", "", label);
  const callColumns = {
    Tool: (call) => call.tool || call.method,
    Server: (call) => call.server,
    Client: (call) => call.client,
    Identity: (call) => call.identity,
    Session: (call) => formatLabel(call.session),
  };
  renderTable("servers", report.servers, 0, {
    Name: (server) => server.name,
    State: (server) => createElement("span", `badge ${server.state}`, server.state),
    Revision: (server) => server.info.revision,
    Tools: (server) => server.info.tool_count,
    Details: describeServer,
  });
  renderTable("calls", report.calls, report.call_count, { ...callColumns, Age: (call) => formatAge(report, call.started) });
  renderTable("failures", report.failures, 0, {
    ...callColumns,
    Outcome: (failure) => createElement("span", "error", `${failure.outcome} ${failure.code ?? ""}`),
    Ended: (failure) => `${formatAge(report, failure.ended)} ago`,
  });
  renderTable("sessions", report.sessions, report.session_count, {
    Client: (session) => session.client || "unnamed",
    Session: (session) => formatLabel(session.label),
    Identity: (session) => session.identity,
    Servers: (session) => session.servers.join(", "),
    Age: (session) => formatAge(report, session.started),
    Idle: (session) => formatAge(report, session.last_used),
  });
  renderTable("children", children, childCount, {
    Server: (child) => child.server,
    PID: (child) => child.pid,
    Memory: (child) => (child.memory_bytes ? formatBytes(child.memory_bytes) : ""),
    Age: (child) => formatAge(report, child.started),
    State: (child) => (child.spare ? "spare" : "in use"),
  });
}

async function refreshReport() {
  try {
    const headers = { Accept: "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
    const response = await fetch(location.pathname, { headers, signal: AbortSignal.timeout(10000) });
    const needsToken = response.status === 401 || response.status === 403;
    byId("sign-in").hidden = !needsToken;
    if (needsToken) {
      main.hidden = true;
      byId("sign-in-error").textContent = token ? "That token may not read the status." : "";
      setSummary("muted", "signed out");
      return;
    }
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    lastReport = await response.json();
    main.hidden = false;
    main.classList.remove("stale");
    renderReport(lastReport);
  } catch (error) {
    main.classList.add("stale");
    setSummary("down", `no response: ${error.message}`);
  }
  clearTimeout(timer);
  timer = setTimeout(refreshReport, SAMPLE_SECONDS * 1000);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token = byId("token").value.trim();
  byId("token").value = "";
  refreshReport();
});
addEventListener("resize", () => lastReport && !main.classList.contains("stale") && renderReport(lastReport));
refreshReport();
