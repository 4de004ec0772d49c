// A person at a phone. For each line "TOKEN URL" it opens the consent page in
// Chromium, pastes the token, and prints a line of JSON with what it saw.
import { execFileSync } from "node:child_process";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });
const page = await browser.newPage({ ignoreHTTPSErrors: true, viewport: { width: 360, height: 740 }, isMobile: true });
page.setDefaultTimeout(60_000);
let errors = [];
page.on("console", (message) => message.text().includes("Content Security Policy") && errors.push(message.text()));

for await (const line of createInterface({ input: process.stdin })) {
  const [token, url] = line.split(" ");
  errors = [];
  await page.goto(url);
  const text = await page.locator("body").innerText();
  const width = await page.evaluate(() => document.documentElement.scrollWidth);
  if (width > 360) errors.push(`the page is ${width} pixels wide`);
  await page.getByLabel("Your bridge token").fill(token);
  await Promise.all([page.waitForEvent("load"), page.getByRole("button", { name: "Allow" }).click()]);
  console.log(JSON.stringify({ text, errors, url: page.url(), finalText: await page.locator("body").innerText() }));
}
await browser.close();
