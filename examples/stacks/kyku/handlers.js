"use strict";

const { randomBytes } = require("node:crypto");
// @ts-expect-error The worker supplies this module.
const { CustomResourceRegistry } = require("@kykucloud/types");

/**
 * @typedef {object} Context
 * @property {string} name
 * @property {{user: string, bytes: number}} properties
 * @property {{password?: string}} [previousState]
 * @property {(value: string) => unknown} setSecret
 */

CustomResourceRegistry.register("login", {
  // The password is made once, and kept through updates.
  async apply(/** @type {Context} */ { name, properties, previousState, setSecret }) {
    const password = previousState?.password ?? randomBytes(properties.bytes).toString("hex");
    return { providerId: `login-${name}`, outputs: { user: properties.user, password: setSecret(password) } };
  },
});
