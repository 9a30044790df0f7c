<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
<id>{{ feed_id("feed") }}</id>
<title>{{ site.project }}: changes</title>
<author><name>stepwatch</name></author>
<updated>{{ (site.history.timeline.measured | map(attribute="date") | max).isoformat() }}</updated>
<link rel="self" href="feed.xml"/>
<link href="changes.html"/>
{% for finding in site.findings %}
<entry>
<id>{{ feed_id(finding.id) }}</id>
<title>{{ words.title(finding) }}</title>
<updated>{{ (finding.headline.undone_by or finding.commit).date.isoformat() }}</updated>
<link href="{{ urls.finding_url(finding) }}"/>
<category term="{{ finding.kind }}"/>
<content type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml">
<p>{{ finding.commit.short }} {{ finding.commit.subject or "" }}</p>
<ul>
{% for change in finding.changes[:20] %}
<li>{{ words.label(change) }}: {{ change.series.name }} on {{ change.series.machine }}, {{ words.levels(change) }}{% if change.after is not none %} ({{ words.size(change) }}){% endif %}{% if change.causes %}, with {{ change.causes | join(", ") }}{% endif %}{% if change.undone_by %}; undone {% if change.undone_by_environment is none %}by{% else %}with the environment at{% endif %} {{ change.undone_by.short }}{% endif %}{% if change.accepted %}; accepted by {{ change.accepted.user }}{% endif %}</li>
{% endfor %}
{% if finding.changes | length > 20 %}<li>and {{ finding.changes | length - 20 }} more</li>{% endif %}
</ul>
{% if finding.kind != "environment" %}<pre>{{ find_command(finding.headline) }}</pre>{% endif %}
</div></content>
</entry>
{% endfor %}
</feed>
