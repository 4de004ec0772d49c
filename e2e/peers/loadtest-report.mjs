// Opens a load test's HTML report in Chromium at a phone's width, and prints what it shows as JSON.
// Usage: node loadtest-report.mjs CHROMIUM FILE
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const [executablePath, file] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath });
const page = await browser.newPage({ viewport: { width: 390, height: 800 } });
let requestCount = 0;
page.on("request", () => requestCount++);
await page.goto(pathToFileURL(file).href);
const shown = await page.evaluate(() => ({
  text: document.body.innerText,
  overflows: document.documentElement.scrollWidth > innerWidth,
  injectedElements: document.querySelectorAll("img, script").length,
  // The classes of the lines that rise above their plot's x axis.
  lines: [...document.querySelectorAll("polyline")]
    .filter((line) => line.getBBox().width > 0 && line.getBBox().y < 180 && getComputedStyle(line).stroke !== "none")
    .map((line) => line.className.baseVal),
}));
await browser.close();
console.log(JSON.stringify({ ...shown, requestCount }));
