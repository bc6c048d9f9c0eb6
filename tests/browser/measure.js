// Prints the figures in docs/dashboard.md: `node tests/browser/measure.js`, after `cargo build`.
// They are CPU time on the page's main thread, which a busy machine distorts least.
import { withPage } from "./daemon.js";

await withPage([], { viewport: { width: 1360, height: 900 } }, async (daemon, page) => {
  const log = await daemon.settled(daemon.shell("seq 10000000"));
  const copy = (_, index) => ({
    title: `copy ${index}`,
    created_at: new Date(index * 1000).toISOString(),
    finished_at: new Date(index * 1000).toISOString(),
  });
  await daemon.multiply(log, Array.from({ length: 9999 }, copy));

  const tools = await page.context().newCDPSession(page);
  await page.goto(daemon.url);
  await tools.send("Performance.enable", { timeDomain: "threadTicks" });
  const spent = async () => {
    const { metrics } = await tools.send("Performance.getMetrics");
    return metrics.find(({ name }) => name === "TaskDuration").value * 1000;
  };
  const frame = () => page.evaluate(() => new Promise(requestAnimationFrame));
  const measure = async (what, times, work) => {
    const before = await spent();
    await work(times);
    await frame();
    console.log(`${(((await spent()) - before) / times).toFixed(1).padStart(7)} ms  ${what}`);
  };
  const scroll = (pixels) => (frames) =>
    page.locator(".rows").evaluate(
      async (rows, [frames, pixels]) => {
        while (frames--) {
          rows.scrollTop += pixels;
          await new Promise(requestAnimationFrame);
        }
      },
      [frames, pixels],
    );

  await measure("loading 10,000 tasks, in all", 1, async () => {
    await page.goto(`${daemon.url}/#token=${daemon.token}`);
    await page.locator(".count", { hasText: "10,000" }).first().waitFor();
  });
  await measure("a frame of scrolling by 100 pixels", 200, scroll(100));
  await measure("a frame of scrolling in which every row is new", 200, scroll(3000));
  await page.getByLabel("Search tasks").focus();
  await measure("a key typed into the search", 9, () =>
    page.keyboard.type("copy 4321", { delay: 50 }),
  );
  await measure("opening a log of 10,000,000 lines", 1, async () => {
    await page.goto(`${daemon.url}/#/tasks/${log}`);
    await page.locator(".turn").waitFor();
  });
});
