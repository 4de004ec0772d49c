// Opens a bridge's status page in Chromium, signs in, and checks what it shows.
// The bridge has a broken entry, a session and a call in flight; markup is text that those hold.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const [url, token, markup] = process.argv.slice(2);
const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });
try {
  const page = await browser.newPage({ viewport: { width: 360, height: 740 } });
  page.setDefaultTimeout(60_000);
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("console", (message) => message.text().includes("Content Security Policy") && problems.push(message.text()));
  page.on("request", (request) => request.url() !== url && problems.push(`request for ${request.url()}`));

  await page.goto(url);
  for (const attempt of ["wrong", token]) {
    await page.fill("#token", attempt);
    await page.click("button");
    await page.getByText(attempt === token ? "1 of 2 down" : "That token may not read the status.").waitFor();
  }
  for (const [section, text] of [["servers", "exit status 3"], ["servers", markup], ["sessions", markup], ["calls", "count"], ["failures", "refund"], ["children", "in use"]]) {
    await page.locator(`#${section}`, { hasText: text }).waitFor();
  }
  assert.equal(await page.locator("img").count(), 0, "a client's text became markup");
  assert.ok(!(await page.content()).includes("s3cret"));

  await page.locator("#latency-plot path.first[d^=M]").waitFor({ state: "attached" });
  await page.locator("#calls", { hasNotText: await page.locator("#calls tbody").textContent() }).waitFor(); // the call's age grows

  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "the page overflows a phone's width");
  const readBackground = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await readBackground();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await readBackground(), light);

  await page.route(url, (route) => route.abort());
  await page.locator("#summary", { hasText: "no response" }).waitFor();
  assert.deepEqual(problems, []);
  console.log("passed");
} finally {
  await browser.close();
}
