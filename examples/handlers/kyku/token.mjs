// Makes a token once, and keeps it until `rotation` changes.
import { randomUUID } from "node:crypto";
// @ts-expect-error The worker supplies this module.
import { CustomResourceRegistry } from "@kykucloud/types";

CustomResourceRegistry.register("token", {
  async apply(/** @type {any} */ context) {
    const isCurrent = context.previousProperties?.rotation === context.properties.rotation;
    const token = (isCurrent && context.previousState?.token) || randomUUID();
    context.log(token === context.previousState?.token ? "Keeping the token" : "Making a token");
    return { providerId: `token-${context.name}`, outputs: { token: context.setSecret(token) } };
  },
});
