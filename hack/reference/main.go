// Command reference writes the references of the commands and of the custom resources into a folder.
package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"peerlet.dev/peerlet/pkg/cli"
)

const generated = "<!-- Written by `make generate`. -->\n\n"

func main() {
	var commands, resources bytes.Buffer
	root := cli.Program{}.Command()
	root.InitDefaultCompletionCmd()
	fmt.Fprintf(&commands, "%s# Commands\n\nEvery command takes these flags:\n\n```\n%s```\n", generated, root.PersistentFlags().FlagUsages())
	for _, command := range append([]*cobra.Command{root}, root.Commands()...) {
		describeCommand(&commands, command)
	}

	fmt.Fprint(&resources, generated, "# Custom resources\n\nBoth are in `peerlet.dev/v1alpha1`, in Peerlet's namespace, and named as their peering.\n")
	files, err := filepath.Glob("deployments/peerlet/crds/*.yaml")
	check(err)
	for _, file := range files {
		var crd apiextensionsv1.CustomResourceDefinition
		manifest, err := os.ReadFile(file)
		check(err)
		check(yaml.Unmarshal(manifest, &crd))
		schema := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		fmt.Fprintf(&resources, "\n## %s\n\n%s\n\n| Field | Type | Meaning |\n|---|---|---|\n", crd.Spec.Names.Kind, schema.Description)
		describeFields(&resources, "spec", schema.Properties["spec"])
		describeFields(&resources, "status", schema.Properties["status"])
	}
	check(os.WriteFile(filepath.Join(os.Args[1], "commands.md"), commands.Bytes(), 0o644))
	check(os.WriteFile(filepath.Join(os.Args[1], "resources.md"), resources.Bytes(), 0o644))
}

func describeCommand(to io.Writer, command *cobra.Command) {
	fmt.Fprintf(to, "\n## %s\n\n%s.\n", strings.TrimSuffix(command.UseLine(), " [flags]"), command.Short)
	if command.Name() == "completion" {
		fmt.Fprint(to, "Its argument is `bash`, `zsh`, `fish` or `powershell`.\n")
		return
	}
	if command.Long != "" {
		fmt.Fprintf(to, "\n%s\n", command.Long)
	}
	fmt.Fprintf(to, "\n```sh\n%s\n```\n", strings.ReplaceAll("\n"+command.Example, "\n  ", "\n")[1:])
	if flags := command.LocalNonPersistentFlags(); flags.HasFlags() {
		fmt.Fprintf(to, "\n```\n%s```\n", flags.FlagUsages())
	}
}

func describeFields(to io.Writer, path string, schema apiextensionsv1.JSONSchemaProps) {
	for _, name := range slices.Sorted(maps.Keys(schema.Properties)) {
		field := schema.Properties[name]
		kind, meaning := field.Type, strings.Join(strings.Fields(field.Description), " ")
		for i, value := range field.Enum {
			if i == 0 {
				kind = "one of"
			}
			kind += " `" + strings.Trim(string(value.Raw), `"`) + "`"
		}
		if field.Default != nil {
			meaning += " Default: `" + strings.Trim(string(field.Default.Raw), `"`) + "`."
		}
		fmt.Fprintf(to, "| `%s.%s` | %s | %s |\n", path, name, kind, meaning)
		// Kubernetes documents its own types.
		if slices.Contains([]string{"conditions", "tolerations", "imagePullSecrets", "namespaceSelector"}, name) {
			continue
		}
		if describeFields(to, path+"."+name, field); field.Items != nil {
			describeFields(to, path+"."+name+"[]", *field.Items.Schema)
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
