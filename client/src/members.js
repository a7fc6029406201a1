// Who came and who went, from two windows of a room's newest members.

/** The members of `window` whom `other` would list, if they had been in the room at its time. */
export function absentFrom(other, window) {
  const isListed = ({ viewer }) => other.items.some((member) => member.viewer === viewer);
  const oldest = [...other.items].pop();
  // Where the count is hidden, `more` stands for `users`.
  const listsAll = !(other.more || other.users > other.items.length);
  // Members can share a `since`, so their order decides too.
  const isNewer = (member, index) =>
    new Date(member.since) > new Date(oldest?.since) || window.items.slice(index).some(isListed);
  return window.items.filter(
    (member, index) => !isListed(member) && (listsAll || isNewer(member, index)),
  );
}
