import assert from "node:assert/strict";
import { after, afterEach, beforeEach } from "node:test";

/** A file's tests are steps in one window, since a start takes most of the time. */
export function inOneWindow(code) {
  // Each step builds on the last, so after one failure the others would only time out.
  let failed = false;
  beforeEach(() => assert.ok(!failed, "an earlier step failed"));
  afterEach(async (step) => {
    if (process.env.NANLINT_SHOTS && !failed) {
      await code.page.screenshot({ path: `${process.env.NANLINT_SHOTS}/${step.passed ? step.name : "failed"}.png` });
    }
    failed ||= !step.passed;
  });
  after(() => code.stop());
}
